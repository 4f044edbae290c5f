"""Several datasets of images, one after another, as one on the tuned path."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dataloader.core.dataset import BatchLoader, Unsupported
from dataloader.vision.batch import ImageBatchLoader
from dataloader.vision.part import ImagePart

_MOST_PARTS = 2000  # Each loop looks at the transform of every part, which takes 50 us or so.


def join_batch_loaders(
    datasets: Iterable[Any],
    offer_of: Callable[[Any], BatchLoader | Unsupported],
    locate: Callable[[Any], tuple[int, Any]],
) -> BatchLoader | Unsupported:
    """`locate` gives the id of the dataset that holds a key, and the key there."""
    parts: dict[int, ImagePart] = {}
    kinds, found = set(), None
    for dataset in datasets:
        if id(dataset) in parts:
            continue
        if not isinstance(found := offer_of(dataset), ImageBatchLoader):
            return found if isinstance(found, Unsupported) else _other(dataset)
        (part,) = found.parts.values()
        parts[id(dataset)], files = part, part.files()
        kinds.add((part.pipeline.output, files.label is None, *files.extras))
        if len(kinds) > 1:
            return Unsupported("the concatenated datasets scale or label their images differently")
        if len(parts) > _MOST_PARTS:
            return Unsupported(f"more than {_MOST_PARTS:,} datasets are concatenated")
    if not isinstance(found, ImageBatchLoader):
        return Unsupported("the concatenation is empty")
    return replace(found, parts=parts, locate=locate)


def _other(dataset: Any) -> Unsupported:
    return Unsupported(f"a concatenated {type(dataset).__name__} is read sample by sample")
