"""Choosing how a file's lines are split into fields.

Counting delimiters is not enough. Paths hold spaces and commas, vectors hold commas, and a list of
ids has no extensions that would show where a path ends. So each way to split the lines is tried,
with the path in each column, and the one whose paths are the most convincing wins. A file on the
disk is the best evidence. The looks of the paths decide only where the disk does not, as when the
root is wrong, and the user should then hear about missing images and not about the format.
"""

import re
from collections.abc import Iterator
from itertools import chain, takewhile
from typing import NamedTuple

from dataloader.index import fields
from dataloader.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.index.files import ImageFinder, has_suffix, sample, suffix_pattern
from dataloader.index.first_rows import (
    PATH_NAME,
    SplitLines,
    column,
    mostly,
    usual_width,
)
from dataloader.index.labels import is_number

_FLAGS = ("", "true", "false", "yes", "no")


class Split(NamedTuple):
    splitter: Splitter
    rows: SplitLines

    @property
    def paths(self) -> list[str]:
        return column(self.rows, self.splitter.path)


class _Evidence(NamedTuple):
    """What speaks for a split. As in any tuple, an earlier field outweighs the rest."""

    has_exact_names: bool
    images_found: int
    is_plausible: bool
    suffixes: int
    slashes: int
    rank: int
    has_header: bool
    are_not_numbers: bool


def best_split(lines: list[str], images: ImageFinder, kind: str) -> Split:
    look_spaced = mostly(
        suffix_pattern().search(line) or re.search(r"[^\s,;] +[+-]?[0-9]+\s*$", line)
        for line in lines[-8:]
    )
    # The likelier splits come first, because they win a tie.
    splits = chain(
        _delimited_splits(lines),
        _spaced_splits(lines, first_suffix=kind in ("tags", "text", "image")),
    )
    best = max(splits, key=lambda split: _evidence(split, images, look_spaced))
    if kind not in ("class", "none") or usual_width(best.rows) == max(map(len, best.rows)) == 1:
        return best
    # Without an extension, only the disk can show that "hot dog/17" is a path and no more.
    whole = Split(Delimited("\t"), [try_split(Delimited("\t"), line) for line in lines])
    has_more = count_found(whole.paths, images) > count_found(best.paths, images)
    return whole if has_more else best


def count_found(paths: list[str], images: ImageFinder) -> int:
    return sum(images.has(path) for path in sample(paths) if path)


def _delimited_splits(lines: list[str]) -> Iterator[Split]:
    for delimiter in fields.DELIMITERS:
        if not mostly(delimiter in line for line in lines[-8:]):
            continue
        rows = [try_split(Delimited(delimiter), line) for line in lines]
        width = usual_width(rows)
        # A table may have thousands of columns of numbers or flags, which are not worth trying.
        for at in range(width):
            values = [row[at] for row in rows[-8:] if len(row) == width]
            if at < 4 or not all(is_number(v) or v.lower() in _FLAGS for v in values):
                yield Split(Delimited(delimiter, at), rows)


def _spaced_splits(lines: list[str], first_suffix: bool) -> Iterator[Split]:
    leading_numbers = list(takewhile(is_number, lines[-1].split()))
    places = sorted({0, 1, 2, min(len(leading_numbers), 1000)})
    splitters = [Spaced(at, first_suffix=first_suffix) for at in places]
    splitters.append(Spaced(first_suffix=True))
    for splitter in splitters:
        yield Split(splitter, [splitter.split(line) for line in lines])


def _evidence(split: Split, images: ImageFinder, look_spaced: bool) -> _Evidence:
    splitter = split.splitter
    paths = split.paths
    # An id may be its image's name as well, so a whole file name is better evidence.
    exact = sum(map(images.has_exactly, sample(paths)))
    suffixes = sum(map(has_suffix, paths))
    if splitter.delimiter:
        # The commas in "a.png 0,1" and "a,b 1" are not delimiters.
        is_plausible = suffixes > 0 or not look_spaced
        rank = 3
    else:
        # Unless the disk says otherwise, "2019 trip/a.png 3" has a space in its path.
        label_first = mostly(
            len(row) == splitter.path + 1 and is_number(row[0]) for row in split.rows
        )
        is_plausible = not splitter.path or label_first
        rank = min(splitter.path, 2) if label_first else 0
    return _Evidence(
        has_exact_names=exact > 0,
        images_found=exact or count_found(paths, images),
        is_plausible=is_plausible,
        suffixes=suffixes,
        slashes=0 if suffixes else sum("/" in path or "\\" in path for path in paths),
        rank=rank,
        has_header=not suffixes and any(map(PATH_NAME.fullmatch, paths[:3])),
        are_not_numbers=not suffixes and not mostly(map(is_number, paths)),
    )
