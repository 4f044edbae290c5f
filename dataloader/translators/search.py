"""Finding the transforms that a translator knows, under whatever name a dataset holds them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from dataloader.core.references import attributes, references_of
from dataloader.core.wrappers import datasets_in, evenly, is_stock_wrapper
from dataloader.fusion.translator import Translator
from dataloader.translators.lookup import find_translator

_SEARCHED_DATASETS = 8  # Of the others in a long concatenation, only the attributes are looked at.


def find_transforms(dataset: Any, collate_fn: Any) -> Iterator[tuple[Any, Translator]]:
    """Leave out the parts of a container, as its translation takes care of those."""
    found: dict[int, tuple[Any, Translator]] = {}
    covered: set[int] = set()
    for value in _reachable(dataset, collate_fn):
        translator = None if id(value) in found else find_translator(value)
        if translator is not None:
            found[id(value)] = value, translator
            covered.update(map(id, islice(translator.within(value), 1, None)))
    for value, translator in found.values():
        # A nested `Compose` is often called on its own too.
        if type(value).__name__ == "Compose" or id(value) not in covered:
            yield value, translator


def _reachable(dataset: Any, collate_fn: Any) -> Iterator[Any]:
    own = {id(each): each for each in datasets_in(dataset) if not is_stock_wrapper(each)}
    datasets = list(own.values())
    for root in (*evenly(datasets, _SEARCHED_DATASETS), collate_fn):
        yield from (reference.value for reference in references_of(root))
    if len(datasets) > _SEARCHED_DATASETS:
        for each in datasets:
            yield from filter(callable, attributes(each).values())
