"""Working out from a file's first lines how its rows are cut, and where they begin."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dataloader.vision.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.vision.index.labels import is_number, is_numeric
from dataloader.vision.index.places import Places, has_suffix, name_end
from dataloader.vision.index.text import bad_line

Line = tuple[int, str]

_PATH_NAMES = re.compile(
    r"(?i)((image|img|file|photo|picture)s?[ _-]?)?(id|path|name|file|filename|)|fname|文件名?|路径"
)
_LOOKS = 24  # lines that are looked up on the disk, for each way to cut them


@dataclass(frozen=True)
class Shape:
    splitter: Splitter
    start: int  # the number of the first row's line
    header: str | None  # the line before it
    rows: list[list[str]]  # the first ones, cut


def names_a_file(places: Places, line: str) -> bool:
    """Whether the line holds a path that exists and is not ASCII."""
    paths = {_path(splitter, line) for splitter in _splitters([line], early=True)}
    return any(not path.isascii() and places.has(path) for path in paths)


def find_shape(
    file: str, head: list[Line], places: Places, header: bool | None, early: bool
) -> Shape:
    """`early` is whether a label may end like an image's name."""
    lines = [line for _, line in head]
    splitter = max(_splitters(lines, early), key=lambda way: _merit(way, lines, places))
    start = 0 if header is False else _first_row(file, head, splitter, places, header)
    rows = [try_split(splitter, line) for line in lines[start:]]
    if splitter == Delimited("\t", 0) and all(len(r) == 2 and r[1].isdigit() for r in rows):
        splitter = splitter if start else Spaced(0)  # later lines may have spaces instead
    first = head[start][0] if start < len(head) else head[-1][0] + 1
    return Shape(splitter, first if start else 0, lines[start - 1] if start else None, rows)


def in_words(shape: Shape, head: list[Line]) -> Shape:
    """The same, with what follows a path cut at spaces, if the rows agree on its columns."""
    if not isinstance(shape.splitter, Spaced):
        return shape
    splitter = replace(shape.splitter, words=True)
    lines = [line for number, line in head if number >= shape.start]
    rows = [splitter.split(line) for line in lines]
    width = usual_width(rows)
    usual = [row for row in rows if len(row) == width]
    columns = list(zip(*usual, strict=True))[splitter.path + 1 :]
    if len(columns) < 2 or len(usual) <= len(rows) / 2:
        return shape
    bare = not any(has_suffix(row[splitter.path]) for row in usual)
    # Without extensions, only numbers show where a path ends.
    if not (all if bare else any)(mostly(map(is_number, column)) for column in columns):
        return shape
    return replace(shape, splitter=splitter, rows=rows)


def usual_width(rows: Sequence[Sequence[object]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1), default=1)


def mostly(flags: Iterator[bool]) -> bool:
    counts = Counter(flags)
    return counts[True] >= max(counts[False], 1)


def _splitters(lines: list[str], early: bool) -> Iterator[Splitter]:
    """Of equals, the first is taken."""
    for delimiter in "\t;,":
        if mostly(delimiter in line for line in lines[-8:]):
            rows = [try_split(Delimited(delimiter, 0), line) for line in lines]
            width = usual_width(rows)
            # A table may have thousands of columns of numbers.
            for at in range(width):
                if at < 4 or not is_number(next(r for r in rows[::-1] if len(r) == width)[at]):
                    yield Delimited(delimiter, at)
    yield from (Spaced(before, early=early) for before in range(3))
    yield Spaced(0, early=True)


def _path(splitter: Splitter, line: str) -> str:
    fields = try_split(splitter, line)
    return fields[splitter.path] if splitter.path < len(fields) else ""


def _merit(splitter: Splitter, lines: list[str], places: Places) -> tuple[object, ...]:
    paths = [_path(splitter, line) for line in lines]
    some = paths[:: -(-len(paths) // _LOOKS)]
    # An id may be its image's name as well, but a whole name is the better witness.
    exact = sum(map(places.has_exactly, some))
    found = exact or sum(bool(path) and places.has(path) for path in some)
    named = sum(map(has_suffix, paths))
    rows = [try_split(splitter, line) for line in lines]
    if isinstance(splitter, Spaced):
        # Unless the disk says otherwise, "2019 trip/a.png 3" has a space in its path.
        label_first = mostly(len(r) == splitter.path + 1 and is_number(r[0]) for r in rows)
        plausible = not splitter.path or label_first
        rank = splitter.path if label_first else 0
    else:
        # Not for "a.png 0,1", where the first field would hold more than a path, or for "a,b 1".
        plausible = named > 0 or not mostly(
            name_end().search(line) is not None or _ends_in_spaced_integer(line) for line in lines
        )
        rank = 3
    slashes = sum("/" in path or "\\" in path for path in paths) if not named else 0
    titled = not named and any(map(_is_path_name, paths[:3]))
    wordy = not named and not mostly(map(is_number, paths))
    # Of several columns that exist, such as ids and labels, the path repeats least.
    distinct = len(set(some)) if found and not exact else 0
    return bool(exact), found, plausible, named, distinct, slashes, rank, titled, wordy


def _ends_in_spaced_integer(line: str) -> bool:
    return re.search(r"[^\s,;] +[+-]?[0-9]+\s*$", line) is not None


def _is_path_name(field: str) -> bool:
    return bool(field and _PATH_NAMES.fullmatch(field))


def _first_row(
    file: str, head: list[Line], splitter: Splitter, places: Places, header: bool | None
) -> int:
    """Titles and a header come first. What could be a faulty row is kept, to be reported."""
    rows = [try_split(splitter, line) for _, line in head]
    width = usual_width(rows)
    if header:
        return next(n for n, row in enumerate(rows) if len(row) >= width) + 1
    for n, (number, line) in enumerate(head):
        path = _path(splitter, line)
        if name_end().search(line) or (path and places.has(path)):
            return n
        later = [row for row in rows[n + 1 :] if len(row) == width > splitter.path]
        verdict = _is_title(rows[n], later, splitter.path, places)
        if verdict is None:
            problem = "this may be a header or a missing image: pass header=True or False"
            raise bad_line(file, number, problem, line)
        if not verdict:
            return n
    return len(rows)


def _is_title(row: list[str], later: list[list[str]], at: int, places: Places) -> bool | None:
    """For a line that names no image by its extension or on the disk. None if it is unclear."""
    path = row[at] if at < len(row) else ""
    if _is_path_name(path):
        return True
    if not later:
        return False
    named, width = any(has_suffix(other[at]) for other in later), len(later[0])
    unnamed = [str(column) for column in range(width)]  # as pandas heads its columns
    if row == ["", *unnamed[:-1]] or (row == unnamed and not is_number(later[0][at])):
        return True
    if ("/" in path or "\\" in path) and " " not in path:
        return False
    if any(_is_path_name(other[at]) and not places.has(other[at]) for other in later[:3]):
        return True
    if len(row) != width:
        return named or " " in path
    labels = [(row[c], [other[c] for other in later]) for c in range(width) if c != at]
    numbers = [own for own, column in labels if mostly(map(is_numeric, column))]
    if numbers:
        return not any(map(is_numeric, numbers)) or (named and " " in path)
    if any(own in column for own, column in labels):
        return False
    if named:
        return True
    return None if mostly(places.has(other[at]) for other in later[:_LOOKS]) else False
