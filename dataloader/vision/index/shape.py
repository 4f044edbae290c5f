"""Working out from a file's first lines how its rows are cut, and where they begin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from dataloader.vision.index import classic
from dataloader.vision.index.fields import DELIMITERS, Delimited, Spaced, Splitter, try_split
from dataloader.vision.index.labels import is_number
from dataloader.vision.index.naming import path_column
from dataloader.vision.index.places import Places, has_suffix, name_end
from dataloader.vision.index.survey import Rows, column, mostly, spread, usual_width
from dataloader.vision.index.text import Line, bad_line
from dataloader.vision.index.titles import first_row, is_path_name

_FLAGS = ("", "true", "false", "yes", "no")
_FOREIGN = re.compile(r'\s*\[?\{\s*"|.*\.[A-Za-z]{3,4}\s*\||.*\|[^|]*\.[A-Za-z]{3,4}\s*$')


@dataclass(frozen=True)
class Shape:
    splitter: Splitter
    start: int  # the number of the first row's line
    header: str | None  # the line before it
    rows: list[list[str]]  # the first ones, cut


def names_a_file(places: Places, line: str) -> bool:
    """Whether the line holds a path that exists and is not ASCII."""
    paths = {column(rows, splitter.path)[0] for splitter, rows in _splitters([line], early=True)}
    return any(not path.isascii() and places.has(path) for path in paths)


def find_shape(
    file: str,
    head: list[Line],
    places: Places,
    header: bool | None,
    asked: list[str | int],
    kind: str,
) -> Shape:
    """`asked` and `kind` are the label's."""
    splitter: Splitter
    plain = classic.rows(head) if kind in ("auto", "int") and not (header or asked) else []
    if plain and _is_classic([line for _, line in plain], places):
        head, splitter = plain, Spaced(0, last=True)
        lines = [line for _, line in head]
        rows = [splitter.split(line) for line in lines]
    else:
        lines = [line for _, line in head]
        splitter, rows = _best_cut(lines, places, early=kind in ("text", "image"))
        _refuse_foreign(file, head, _found(column(rows, splitter.path), places))
    start = 0 if header is False else first_row(file, head, rows, splitter, places, header)
    names, rows = rows[start - 1] if start else [], rows[start:]
    try:
        if isinstance(splitter, Delimited):
            at = path_column(file, splitter.path, names, rows, asked, places)
            splitter = replace(splitter, path=at)
        elif not splitter.last and (words := _numbers_only(lines[start:])):
            names = lines[start - 1].split() if start else []
            if (
                at := path_column(file, splitter.path, names, words, asked, places)
            ) != splitter.path:
                splitter = replace(splitter, path=at)
                rows = [splitter.split(line) for line in lines[start:]]
    except ValueError as error:
        raise bad_line(file, head[start][0], error, lines[start]) from None
    if splitter == Delimited("\t", 0) and all(len(r) == 2 and r[1].isdigit() for r in rows):
        splitter = splitter if start else Spaced(0)  # later lines may have spaces instead
    first = head[start][0] if start < len(head) else head[-1][0] + 1
    return Shape(splitter, first if start else 0, lines[start - 1] if start else None, rows)


def _numbers_only(lines: list[str]) -> Rows:
    rows = [line.split() for line in lines]
    return rows if all(len(r) == len(rows[0]) and all(map(is_number, r)) for r in rows) else []


def in_words(shape: Shape, head: list[Line], numbered: bool) -> Shape:
    """The same, with what follows a path cut at spaces, if the rows agree on its columns.

    `numbered` is whether the user has picked a column, and so says that there are several.
    """
    if not isinstance(shape.splitter, Spaced) or shape.splitter.last:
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
    names = (shape.header or "").split()
    headed = len(names) == width and is_path_name(names[splitter.path])
    told = (headed or numbered) and usual == rows
    # Without extensions or a header, only numbers show where a path ends.
    if not told and not (all if bare else any)(mostly(map(is_number, c)) for c in columns):
        return shape
    return replace(shape, splitter=splitter, rows=rows)


def _refuse_foreign(file: str, head: list[Line], found: int) -> None:
    if not found and mostly(_FOREIGN.match(line[:300]) is not None for _, line in head):
        problem = "this seems to be JSON or to have | as its delimiter: save it as CSV"
        raise bad_line(file, head[0][0], f"{problem}, or override parse_line", head[0][1])


def _best_cut(lines: list[str], places: Places, early: bool) -> tuple[Splitter, Rows]:
    return max(_splitters(lines, early), key=lambda way: _merit(way[0], way[1], lines, places))


def _splitters(lines: list[str], early: bool) -> Iterator[tuple[Splitter, Rows]]:
    """Of equals, the first is taken."""
    for delimiter in DELIMITERS:
        if mostly(delimiter in line for line in lines[-8:]):
            rows = [try_split(Delimited(delimiter, 0), line) for line in lines]
            width = usual_width(rows)
            # A table may have thousands of columns of numbers or flags.
            for at in range(width):
                values = [row[at] for row in rows[-8:] if len(row) == width]
                if at < 4 or not all(is_number(v) or v.lower() in _FLAGS for v in values):
                    yield Delimited(delimiter, at), rows
    numbers = len(list(takewhile(is_number, lines[-1].split())))
    spaced = [Spaced(before, early=early) for before in sorted({0, 1, 2, min(numbers, 1000)})]
    for splitter in (*spaced, Spaced(0, early=True)):
        yield splitter, [splitter.split(line) for line in lines]


def _found(paths: list[str], places: Places) -> int:
    return sum(bool(path) and places.has(path) for path in spread(paths))


def _merit(splitter: Splitter, rows: Rows, lines: list[str], places: Places) -> tuple[object, ...]:
    paths = column(rows, splitter.path)
    # An id may be its image's name as well, but a whole name is the better witness.
    exact = sum(map(places.has_exactly, spread(paths)))
    found = exact or _found(paths, places)
    named = sum(map(has_suffix, paths))
    if isinstance(splitter, Spaced):
        # Unless the disk says otherwise, "2019 trip/a.png 3" has a space in its path.
        label_first = mostly(len(r) == splitter.path + 1 and is_number(r[0]) for r in rows)
        plausible = not splitter.path or label_first
        rank = min(splitter.path, 2) if label_first else 0
    else:
        # Not for "a.png 0,1", where the first field would hold more than a path, or for "a,b 1".
        plausible = named > 0 or not mostly(map(_is_spaced_row, lines[-8:]))
        rank = 3
    slashes = sum("/" in path or "\\" in path for path in paths) if not named else 0
    titled = not named and any(map(is_path_name, paths[:3]))
    wordy = not named and not mostly(map(is_number, paths))
    return bool(exact), found, plausible, named, slashes, rank, titled, wordy


def _is_spaced_row(line: str) -> bool:
    return bool(name_end().search(line) or re.search(r"[^\s,;] +[+-]?[0-9]+\s*$", line))


def _is_classic(lines: list[str], places: Places) -> bool:
    """Whether lines that end in an integer have only a path before it."""
    splitter, rows = _best_cut(lines, places, early=False)
    found = _found(column(rows, splitter.path), places)
    paths = [line.strip().rsplit(None, 1)[0] for line in lines]
    if _found(paths, places) < found:
        return False
    # As in "a.png, 0" and "a.png pug 3", where the path would hold more than a path.
    return found > 0 or not any(
        "\t" in path or path[-1] in ",;" or (name_end().search(path) and not has_suffix(path))
        for path in paths
    )
