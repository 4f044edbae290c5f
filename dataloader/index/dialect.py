"""Working out from a file's first lines how rows are split, and where they begin.

Each answer needs another. Only split lines show which of them is a header, and only the header may
show which column has the paths. So a first splitter is chosen from all lines, the titles are
counted with it, and it is then refined on the rows alone.

A plain list, with a path and an integer on each line, is recognised before any of that. Its paths
may hold spaces and commas without quotes, which would otherwise pass for delimiters.
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dataloader.index import fields
from dataloader.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.index.files import ImageFinder, has_suffix, suffix_pattern
from dataloader.index.first_rows import (
    PATH_NAME,
    SplitLines,
    column,
    mostly,
    usual_width,
)
from dataloader.index.labels import is_number
from dataloader.index.path_column import path_column
from dataloader.index.reading import AskedLabel, Reading, parse_label
from dataloader.index.splitters import Split, best_split, count_found
from dataloader.index.text import Line, Text
from dataloader.index.titles import count_titles, header_in_comment

HEAD = 200  # This many lines decide the dialect.
_JSON_OR_PIPES = re.compile(r'\s*\[?\{\s*"|.*\.[A-Za-z]{3,4}\s*\||.*\|[^|]*\.[A-Za-z]{3,4}\s*$')


class Dialect(NamedTuple):
    splitter: Splitter
    start: int  # Lines with a lower number are titles or the header.
    header: str | None
    rows: SplitLines  # These are the first rows, split into fields.
    names: list[str] | None = None  # Rows that are not text bring the names of their columns.


class Head(NamedTuple):
    lines: list[Line]  # These are the first lines that may be rows.
    comment: str  # This is the last comment above them.


def read_head(text: Text, images: ImageFinder) -> Head:
    lines: list[Line] = []
    comment = ""
    for number, line in text.lines():
        if not fields.is_skipped(line, images):
            lines.append((number, line))
        elif not lines and line.strip():
            comment = line
        if len(lines) == HEAD:
            break
    text.require_rows(lines)
    return Head(lines, comment)


def find_dialect(text: Text, images: ImageFinder, head: Head, how: Reading) -> Dialect:
    asked = parse_label(how.label)
    may_be_plain = asked.kind in ("auto", "int") and not asked.columns and not how.header
    plain = _plain_list(head.lines, images) if may_be_plain else []
    numbered = plain or head.lines
    splitter = Spaced(last_word=True) if plain else _first_splitter(text, images, numbered, asked)

    titles = 0
    if how.header is not False:
        titles = count_titles(text, images, numbered, splitter, how.header)
    header = numbered[titles - 1][1] if titles else None
    body = numbered[titles:]
    lines = [line for _, line in body]

    if splitter.delimiter or (not plain and _are_all_numbers(lines)):
        names = [] if header is None else _cells(splitter, header)
        cells = [_cells(splitter, line) for line in lines]
        try:
            at = path_column(text.file, images, splitter.path, names, cells, asked.columns)
        except ValueError as error:
            number, line = body[0]
            raise text.error(number, error, line) from None
        splitter = replace(splitter, path=at)
    split = Split(splitter, [try_split(splitter, line) for line in lines])
    if not plain:
        split = _refined(split, lines, header, asked)

    if header is None and how.header is None:
        header = header_in_comment(head.comment, split.splitter, split.rows)
    start = _first_row_number(numbered, titles)
    return Dialect(splitter=split.splitter, start=start, header=header, rows=split.rows)


def _first_splitter(
    text: Text, images: ImageFinder, head: list[Line], asked: AskedLabel
) -> Splitter:
    lines = [line for _, line in head]
    split = best_split(lines, images, asked.kind)
    looks_foreign = mostly(_JSON_OR_PIPES.match(line[:300]) for line in lines)
    if looks_foreign and not count_found(split.paths, images):
        number, line = head[0]
        problem = (
            "this seems to be JSON or to have | as its delimiter: save it as CSV or JSON records, "
            "or override parse_line"
        )
        raise text.error(number, problem, line)
    return split.splitter


def _cells(splitter: Splitter, line: str) -> list[str]:
    return try_split(splitter, line) if splitter.delimiter else line.split()


def _are_all_numbers(lines: list[str]) -> bool:
    """Between spaces, the path can be in any column only if every word is a number."""
    rows = [line.split() for line in lines]
    have_one_width = len(set(map(len, rows))) == 1
    return have_one_width and all(is_number(word) for row in rows for word in row)


def _first_row_number(head: list[Line], titles: int) -> int:
    if not titles:
        return 0
    numbers = [number for number, _ in head]
    return numbers[titles] if titles < len(numbers) else numbers[-1] + 1


def _refined(split: Split, lines: list[str], header: str | None, asked: AskedLabel) -> Split:
    """Decide whether tabs count as spaces, and whether each word after the path is a column."""
    has_bare_tabs = split.splitter == Delimited("\t") and header is None
    if has_bare_tabs and all(len(row) == 2 and row[1].isdigit() for row in split.rows):
        split = split._replace(splitter=Spaced())  # Later lines may have spaces instead.
    if not isinstance(split.splitter, Spaced) or _label_stays_whole(split.rows, asked):
        return split
    by_word = replace(split.splitter, split_rest=True)
    words = [by_word.split(line) for line in lines]
    column_asked = bool(asked.columns) and asked.kind not in ("tags", "text")
    if asked.kind == "boxes" or _words_are_columns(words, by_word.path, header, column_asked):
        return Split(by_word, words)
    return split


def _label_stays_whole(rows: SplitLines, asked: AskedLabel) -> bool:
    """A class, a text or a mask may hold spaces, so it stays whole unless a column is named."""
    if asked.columns:
        return False
    if asked.kind == "image":
        return any(has_suffix(row[-1]) for row in rows)
    return asked.kind in ("class", "tags", "text")


def _plain_list(head: list[Line], images: ImageFinder) -> list[Line]:
    """Return the rows if each is only a path and an integer, and otherwise none."""
    plain: list[Line] = []
    with suppress(ValueError):
        plain = [row for row in head if fields.parse_line(row[1])]
    if not plain:
        return []
    split = best_split([line for _, line in plain], images, "auto")
    found = count_found(split.paths, images)
    paths = [fields.split_plain(line)[0] for _, line in plain]
    # In "a.png, 0" and "a.png pug 3", more than a path comes before the integer.
    more_than_paths = any(
        "\t" in path or path[-1] in ",;" or (suffix_pattern().search(path) and not has_suffix(path))
        for path in paths
    )
    fits = count_found(paths, images) >= found if found else not more_than_paths
    return plain if fits else []


def _words_are_columns(rows: SplitLines, at: int, header: str | None, column_asked: bool) -> bool:
    """Return whether the words after the path in column `at` are several columns or one label."""
    width = usual_width(rows)
    names = (header or "").split()
    usual = [row for row in rows if len(row) == width]
    if width < at + 3 or len(usual) <= len(rows) / 2:
        return False
    has_header = len(names) == width and PATH_NAME.fullmatch(names[at])
    if usual == rows and (has_header or column_asked):
        return True
    numeric = (mostly(map(is_number, column(usual, c))) for c in range(at + 1, width))
    # Without extensions or a header, only numbers show where a path ends.
    return any(numeric) if any(map(has_suffix, column(usual, at))) else all(numeric)
