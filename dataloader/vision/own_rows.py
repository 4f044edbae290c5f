"""Seeing whether a subclass of an image list looks up values of its own by a sample's index.

A part of the dataset numbers its rows anew, so such values would meet other images.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from dataloader.core.errors import ImageError
from dataloader.core.references import attributes
from dataloader.sampling.generators import IsolatedRNG, get_states, global_generators
from dataloader.sampling.wrappers import evenly
from dataloader.vision.columns import Rows, SealedRow

_OURS = ("targets", "classes", "transform", "target_transform", "_index", "_extra_fields")
_ROWS_TRIED = 3
_DEPTH, _MOST_ENTRIES = 2, 256  # The search goes this far into the dataset's attributes.


def own_use_of_rows(copy: Any) -> str | None:
    """Describe the first sign of such values. The dataset is changed, so pass a copy."""
    own = {name: value for name, value in vars(copy).items() if name not in _OURS}
    # The code that uses such a column may not run for the rows that are tried.
    if name := next(_columns_in(own, len(copy), _DEPTH), None):
        return f"{name} has an entry for each row"
    if copy.targets is not None and not isinstance(copy.targets, Rows):
        vars(copy)["targets"] = _Labels(copy.targets)
    with IsolatedRNG(get_states(global_generators())):
        for row in evenly(range(len(copy)), _ROWS_TRIED):
            try:
                _load(copy, SealedRow(row))
            except ImageError:
                continue
            except Exception as error:
                return f"with an index that only the base class can read, it raised {error!r}"
    return None


def _load(dataset: Any, key: SealedRow) -> None:
    if load_many := getattr(dataset, "__getitems__", None):
        load_many([key])
    else:
        dataset[key]


def _columns_in(values: Mapping[Any, Any], rows: int, depth: int) -> Iterator[str]:
    for name, value in islice(values.items(), _MOST_ENTRIES):
        if isinstance(value, list | tuple) or getattr(value, "shape", ()) != ():
            if len(value) == rows:
                yield str(name)
        elif depth and isinstance(value, Mapping):
            yield from (f"{name}[{key!r}]" for key in _columns_in(value, rows, depth - 1))
        elif depth == _DEPTH and not callable(value) and not str(name).startswith("_"):
            yield from (f"{name}.{key}" for key in _columns_in(attributes(value), rows, 0))


class _Labels(Rows[Any]):
    """This lets a subclass look up `targets`, which a part does cut, by a sealed row."""

    def __init__(self, labels: Any) -> None:
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels)

    def _row(self, row: int) -> Any:
        return self._labels[row]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._labels, name)
