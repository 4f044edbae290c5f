"""Finding the splits beside a folder or a list, whose class numbers it has to share.

Training numbers its own classes. Validation follows it, and the test split follows validation. So
opening a split never changes the numbers of an earlier one.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dataloader.index.split_names import split_in, without_split

_EARLIER = {"validation": ("train",), "test": ("validation", "train")}
_LEVELS = 3  # In "val/images/list.txt", the third name from the end is the split's.
_LIST_SUFFIX = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?)$")


class Sibling(NamedTuple):
    path: str
    # If not, only the classes can show that it belongs to the same dataset.
    is_named_alike: bool


def earlier_splits(path: str) -> list[Sibling]:
    """List the local files or folders that may have numbered the classes, the likeliest first."""
    names = Path(path).parts
    last = range(len(names))[::-1][:_LEVELS]
    own = next(filter(None, (split_in(names[at]) for at in last)), "")
    found: list[Sibling] = []
    # A split may be named more than once, as in "val/val.csv".
    for start in (at for at in last if split_in(names[at]) == own):
        above = Sibling(str(Path(*names[:start])), is_named_alike=True)
        for split in _EARLIER.get(own, ()):
            for sibling in _in_place_of(above, names[start], split):
                found += _descend(sibling, names[start + 1 :], own, split)
    return sorted(found, key=lambda sibling: not sibling.is_named_alike)


def _descend(above: Sibling, names: Sequence[str], own: str, split: str) -> Iterator[Sibling]:
    if not names:
        yield above
        return
    below = list(_in_place_of(above, names[0], split)) if split_in(names[0]) == own else []
    same = os.path.join(above.path, names[0])
    if os.path.exists(same):
        below.append(above._replace(path=same))
    for sibling in below:
        yield from _descend(sibling, names[1:], own, split)


def _in_place_of(folder: Sibling, own_name: str, split: str) -> Iterator[Sibling]:
    """Yield what has the name of this split in the folder, and may stand for `own_name`."""
    try:
        names = sorted(os.listdir(folder.path))
    except OSError:  # A folder may be open to pass through, and not to list.
        return
    own_rest = without_split(own_name)
    own_stem = _LIST_SUFFIX.sub("", own_rest)
    for name in (name for name in names if split_in(name) == split):
        path = os.path.join(folder.path, name)
        rest = without_split(name)
        stem = _LIST_SUFFIX.sub("", rest)
        is_listing = os.path.isdir(path) or _LIST_SUFFIX.search(name)
        if rest == own_rest:
            yield folder._replace(path=path)
        elif is_listing and (stem == own_stem or not stem or not own_stem):
            yield Sibling(path, is_named_alike=False)
