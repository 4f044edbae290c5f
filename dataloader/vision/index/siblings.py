"""Finding the splits beside a folder or a list, whose class numbers it has to share.

Training numbers its own classes. Validation follows it, and the test split follows validation. So
opening a split never changes the numbers of an earlier one.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dataloader.vision.split_names import split_in, without_split

_EARLIER = {"validation": ("train",), "test": ("validation", "train")}
_LEVELS = 3  # In "val/images/list.txt", the third name from the end is the split's.


class Sibling(NamedTuple):
    path: str
    # If not, only the classes can show that it belongs to the same dataset.
    is_named_alike: bool


def earlier_splits(path: str) -> list[Sibling]:
    """List the local files or folders that may have numbered the classes, the likeliest first."""
    whole = Path(path)
    for named in [whole, *whole.parents][:_LEVELS]:
        if (split := split_in(named.name)) is not None:
            found = _siblings(named, whole.relative_to(named), _EARLIER.get(split, ()))
            return sorted(found, key=lambda sibling: not sibling.is_named_alike)
    return []


def _siblings(named: Path, below: Path, splits: tuple[str, ...]) -> Iterator[Sibling]:
    try:
        names = sorted(os.listdir(named.parent)) if splits else []
    except OSError:  # A folder may be open to pass through, and not to list.
        return
    own_rest = without_split(named.name)
    for split in splits:
        for name in names:
            if split_in(name) != split or not os.path.exists(other := named.parent / name / below):
                continue
            rest = without_split(name)
            if rest == own_rest:
                yield Sibling(str(other), is_named_alike=True)
            elif rest in ("", named.suffix.casefold()):
                yield Sibling(str(other), is_named_alike=False)
