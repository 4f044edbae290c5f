"""Seeing whether a subclass of an image list looks up values of its own by a sample's index.

A part of the dataset numbers its rows anew, so such values would meet other images.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from dataloader.core.errors import ImageError
from dataloader.core.generators import IsolatedRNG, get_states, global_generators
from dataloader.core.references import attributes
from dataloader.core.rows import Rows, SealedRow
from dataloader.core.walk import Parts, Reference, walk
from dataloader.core.wrappers import evenly

_OURS = ("targets", "classes", "transform", "target_transform", "_index", "_extra_fields")
_ROWS_TRIED = 3
# The search goes this far into the dataset's attributes.
_DEPTH = 2
_MOST_ENTRIES = 256


def own_use_of_rows(copy: Any) -> str | None:
    """Describe the first sign of such values. The dataset is changed, so pass a copy."""
    own = {name: value for name, value in vars(copy).items() if name not in _OURS}
    # The code that uses such a column may not run for the rows that are tried.
    name = _find_column(own, len(copy))
    if name is not None:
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
    load_many = getattr(dataset, "__getitems__", None)
    if load_many:
        load_many([key])
    else:
        dataset[key]


def _find_column(own: Mapping[str, Any], rows: int) -> str | None:
    """Name a sequence with this many entries, as the user's code would write it."""
    for reference in walk(own, _parts_to_search):
        if _is_sequence(reference.value) and len(reference.value) == rows:
            return _as_written(reference)
    return None


def _parts_to_search(holder: Reference) -> Parts:
    value = holder.value
    if holder.depth > _DEPTH or _is_sequence(value):
        return ()
    if isinstance(value, Mapping):
        is_in_object = holder.holder is not None and not isinstance(holder.holder.value, Mapping)
        return () if is_in_object else islice(value.items(), _MOST_ENTRIES)
    if holder.depth == 1 and not callable(value) and not str(holder.name).startswith("_"):
        return islice(attributes(value).items(), _MOST_ENTRIES)
    return ()


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "shape", ()) != ()


def _as_written(reference: Reference) -> str:
    holder = reference.holder
    if holder is None or holder.holder is None:
        return str(reference.name)
    if isinstance(holder.value, Mapping):
        return f"{_as_written(holder)}[{reference.name!r}]"
    return f"{_as_written(holder)}.{reference.name}"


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
