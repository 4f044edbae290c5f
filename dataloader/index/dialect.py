"""Working out from a file's first lines how rows are split, and where they begin."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from statistics import multimode
from typing import NamedTuple

from dataloader.core.messages import Message, Option
from dataloader.index import fields
from dataloader.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.index.files import ImageFinder, has_suffix, sample, suffix_pattern
from dataloader.index.labels import is_number, is_numeric
from dataloader.index.text import Line, Text

SplitLines = list[list[str]]
Columns = list[str | int]  # The user gives columns by name or by number.

LABEL_LIKE = re.compile(r"(?i)mask|label|target|class|seg|annot|categor|(?<![a-z])gt")
ROW_NUMBER_NAME = re.compile(r"(?i)|#|id|idx|index|no\.?|row|unnamed: 0.*|序号")

HEAD = 200  # This many lines decide the dialect.
_FLAGS = ("", "true", "false", "yes", "no")
_JSON_OR_PIPES = re.compile(r'\s*\[?\{\s*"|.*\.[A-Za-z]{3,4}\s*\||.*\|[^|]*\.[A-Za-z]{3,4}\s*$')
_ANY_SUFFIX = re.compile(r"\S\.[A-Za-z]\w{1,4}$")
_IMAGE_LIKE = re.compile(r"(?i)ima?g|file|photo|pic")
PATH_NAME = re.compile(  # The lookahead rules out an empty name.
    r"(?i)(?=.)((image|img|file|photo|picture)s?[ _-]?)?(id|path|name|file|filename|)"
    r"|fname|文件名?|路径"
)


class Dialect(NamedTuple):
    splitter: Splitter
    start: int  # Lines with a lower number are titles or the header.
    header: str | None
    rows: SplitLines  # These are the first rows, split into fields.
    names: list[str] | None = None  # Rows that are not text bring the names of their columns.


def column(rows: SplitLines, at: int) -> list[str]:
    return [row[at] if at < len(row) else "" for row in rows]


def usual_width(rows: SplitLines) -> int:
    return max(multimode(map(len, rows)), key=lambda width: width > 1, default=1)


def mostly(results: Iterable[object]) -> bool:
    """Return whether at least one result, and at least half of them, are true."""
    flags = list(map(bool, results))
    return any(flags) and 2 * sum(flags) >= len(flags)


def counts_up(values: list[str]) -> bool:
    """Row numbers count up from 0 or from 1."""
    return any(values == [str(n + first) for n in range(len(values))] for first in (0, 1))


def is_mxnet(file: str, rows: SplitLines) -> bool:
    return file.lower().endswith(".lst") or all(
        len(row) > 2 and re.fullmatch(r"-?\d+\.0{6}", row[1]) for row in rows
    )


def read_head(text: Text, images: ImageFinder) -> tuple[list[Line], str]:
    """Return the first lines that may be rows, and the comment above them."""
    head: list[Line] = []
    comment = ""
    for number, line in text.lines():
        if not fields.is_skipped(line, images):
            head.append((number, line))
        elif not head and line.strip():
            comment = line
        if len(head) == HEAD:
            break
    text.require_rows(head)
    return head, comment


def find_dialect(
    text: Text,
    images: ImageFinder,
    head: list[Line],
    comment: str,
    header: bool | None,
    asked: Columns,
    kind: str,
) -> Dialect:
    """`asked` and `kind` are the columns and the kind that the user gave for the label."""
    plain = kind in ("auto", "int") and not header and not asked and _plain_list(head, images)
    head = plain or head
    lines = [line for _, line in head]
    splitter = Spaced(last_word=True) if plain else _best_split(lines, images, kind)[0]
    rows = [try_split(splitter, line) for line in lines]
    foreign = not plain and mostly(_JSON_OR_PIPES.match(line[:300]) for line in lines)
    if foreign and not _count_found(column(rows, splitter.path), images):
        problem = (
            "this seems to be JSON or to have | as its delimiter: save it as CSV or JSON records"
        )
        raise text.error(head[0][0], f"{problem}, or override parse_line", lines[0])

    titles = 0 if header is False else _count_titles(text, images, head, splitter, header)
    cells = rows if splitter.delimiter else [line.split() for line in lines]
    title, names = (lines[titles - 1], cells[titles - 1]) if titles else (None, [])
    lines = lines[titles:]
    cells = cells[titles:]
    # Between spaces, the path can be in any column only if every word is a number.
    numbers = len(set(map(len, cells))) == 1 and all(is_number(c) for row in cells for c in row)
    if splitter.delimiter or (numbers and not plain):
        try:
            at = path_column(text.file, images, splitter.path, names, cells, asked)
        except ValueError as error:
            raise text.error(head[titles][0], error, lines[0]) from None
        splitter = replace(splitter, path=at)
    rows = [try_split(splitter, line) for line in lines]

    tabs = splitter == Delimited("\t") and not titles
    if tabs and all(len(row) == 2 and row[1].isdigit() for row in rows):
        splitter = Spaced()  # Later lines may have spaces instead.
    # A class, a text or a mask may hold spaces, so it stays whole unless a column was asked for.
    more_than_masks = kind == "image" and not any(has_suffix(row[-1]) for row in rows)
    may_have_columns = asked or more_than_masks or kind not in ("class", "tags", "text", "image")
    if isinstance(splitter, Spaced) and not plain and may_have_columns:
        by_word = replace(splitter, split_rest=True)
        words = [by_word.split(line) for line in lines]
        column_asked = bool(asked) and kind not in ("tags", "text")
        if kind == "boxes" or _words_are_columns(words, splitter.path, title, column_asked):
            splitter = by_word
            rows = words
    if title is None and header is None:
        title = _header_in_comment(comment, splitter, rows)
    start = head[titles][0] if lines else head[-1][0] + 1
    return Dialect(splitter, start if titles else 0, title, rows)


def _plain_list(head: list[Line], images: ImageFinder) -> list[Line]:
    """Return the rows if each is only a path and an integer, and otherwise none."""
    plain: list[Line] = []
    with suppress(ValueError):
        plain = [row for row in head if fields.parse_line(row[1])]
    if not plain:
        return []
    splitter, rows = _best_split([line for _, line in plain], images, "auto")
    found = _count_found(column(rows, splitter.path), images)
    paths = [fields.split_plain(line)[0] for _, line in plain]
    # In "a.png, 0" and "a.png pug 3", more than a path comes before the integer.
    more_than_paths = any(
        "\t" in path or path[-1] in ",;" or (suffix_pattern().search(path) and not has_suffix(path))
        for path in paths
    )
    fits = _count_found(paths, images) >= found if found else not more_than_paths
    return plain if fits else []


def _count_found(paths: list[str], images: ImageFinder) -> int:
    return sum(images.has(path) for path in sample(paths) if path)


def _splitters(lines: list[str], first_suffix: bool) -> Iterator[tuple[Splitter, SplitLines]]:
    """Yield each way to split the lines. The likelier ones come first, because they win a tie."""
    for delimiter in fields.DELIMITERS:
        if mostly(delimiter in line for line in lines[-8:]):
            rows = [try_split(Delimited(delimiter), line) for line in lines]
            width = usual_width(rows)
            # A table may have thousands of columns of numbers or flags, which are not worth trying.
            for at in range(width):
                values = [row[at] for row in rows[-8:] if len(row) == width]
                if at < 4 or not all(is_number(v) or v.lower() in _FLAGS for v in values):
                    yield Delimited(delimiter, at), rows
    numbers = min(len(list(takewhile(is_number, lines[-1].split()))), 1000)
    spaced = [Spaced(at, first_suffix=first_suffix) for at in sorted({0, 1, 2, numbers})]
    for splitter in (*spaced, Spaced(first_suffix=True)):
        yield splitter, [splitter.split(line) for line in lines]


def _best_split(lines: list[str], images: ImageFinder, kind: str) -> tuple[Splitter, SplitLines]:
    """Choose the splitter whose paths are the most convincing, on the disk or by their looks."""
    look_spaced = mostly(
        suffix_pattern().search(line) or re.search(r"[^\s,;] +[+-]?[0-9]+\s*$", line)
        for line in lines[-8:]
    )

    def score(candidate: tuple[Splitter, SplitLines]) -> tuple[int, ...]:
        splitter, rows = candidate
        paths = column(rows, splitter.path)
        # An id may be its image's name as well, so a whole file name is better evidence.
        exact = sum(map(images.has_exactly, sample(paths)))
        found = exact or _count_found(paths, images)
        suffixes = sum(map(has_suffix, paths))
        if splitter.delimiter:
            # The commas in "a.png 0,1" and "a,b 1" are not delimiters.
            plausible = suffixes > 0 or not look_spaced
            rank = 3
        else:
            # Unless the disk says otherwise, "2019 trip/a.png 3" has a space in its path.
            label_first = mostly(len(r) == splitter.path + 1 and is_number(r[0]) for r in rows)
            plausible = not splitter.path or label_first
            rank = min(splitter.path, 2) if label_first else 0
        slashes = 0 if suffixes else sum("/" in path or "\\" in path for path in paths)
        has_header = not suffixes and any(map(PATH_NAME.fullmatch, paths[:3]))
        not_numbers = not suffixes and not mostly(map(is_number, paths))
        return bool(exact), found, plausible, suffixes, slashes, rank, has_header, not_numbers

    return max(_splitters(lines, first_suffix=kind in ("tags", "text", "image")), key=score)


def _count_titles(
    text: Text, images: ImageFinder, head: list[Line], splitter: Splitter, header: bool | None
) -> int:
    """Count the titles and the header. What could be a faulty row is kept, to be reported."""
    rows = [try_split(splitter, line) for _, line in head]
    paths = column(rows, splitter.path)
    width = usual_width([r for r, p in zip(rows, paths, strict=True) if has_suffix(p)] or rows)
    if header:
        return next(n for n, row in enumerate(rows) if len(row) >= width) + 1
    for n, ((number, line), path) in enumerate(zip(head, paths, strict=True)):
        if suffix_pattern().search(line) or (path and images.has(path)):
            return n
        later = [row for row in rows[n + 1 :] if len(row) == width > splitter.path]
        is_title: bool | None
        if splitter == Spaced(last_word=True):  # Here a title looks like "Training set 2024".
            wordy = (" " in path and not _ANY_SUFFIX.search(path)) or rows[n] == ["0", "1"]
            is_title = wordy and mostly(map(has_suffix, paths[n + 1 :]))
        else:
            is_title = _is_title(rows[n], later, splitter.path, images)
        if is_title is None:
            problem = Message(
                "this may be a header or a missing image: pass ",
                Option("header", wording="header=True or False"),
            )
            raise text.error(number, problem, line)
        if not is_title:
            return n
    return len(rows)


def _is_title(row: list[str], later: SplitLines, at: int, images: ImageFinder) -> bool | None:
    """Judge a line that names no image by the rows after it. Return None if it could be either."""
    (path,) = column([row], at)
    if PATH_NAME.fullmatch(path):
        return True
    if not later:
        return False
    others = column(later, at)
    width = len(later[0])
    suffixes = any(map(has_suffix, others))
    pandas = [str(number) for number in range(width)]  # pandas numbers columns that have no names.
    if row == ["", *pandas[:-1]] or (row == pandas and not is_number(others[0])):
        return True
    if ("/" in path or "\\" in path) and " " not in path:
        return False
    if any(PATH_NAME.fullmatch(other) and not images.has(other) for other in others[:3]):
        return True
    if suffixes and _ANY_SUFFIX.search(path):  # The extension is probably mistyped.
        return False
    if len(row) != width:
        return suffixes or " " in path
    labels = [(row[c], column(later, c)) for c in range(width) if c != at]
    if any(own in below for own, below in labels):
        return False
    above_numbers = [own for own, below in labels if mostly(map(is_numeric, below))]
    if above_numbers:
        if any(map(is_numeric, above_numbers)):
            return suffixes and " " in path
        like_an_id = not suffixes and any(map(str.isdigit, path))
        return None if like_an_id else True
    return suffixes or (None if mostly(map(images.has, sample(others))) else False)


def _header_in_comment(comment: str, splitter: Splitter, rows: SplitLines) -> str | None:
    """`np.savetxt` writes the names of the columns in a comment above the rows."""
    line = comment.lstrip().lstrip("#").lstrip(" ")
    names = try_split(splitter, line) if splitter.delimiter else line.split()
    fits = len(names) == usual_width(rows) > splitter.path
    return line if fits and PATH_NAME.fullmatch(names[splitter.path]) else None


def path_column(
    file: str, images: ImageFinder, guess: int, header: list[str], rows: SplitLines, asked: Columns
) -> int:
    """Choose the paths' column. Masks exist too, and any number may name a numbered image."""
    width = usual_width(rows)
    has_header = len(header) >= width
    names = (header if has_header else []) + [""] * width
    taken = {str(label).casefold() for label in asked}
    columns = sorted({*range(min(width, 32)), guess})
    free = [at for at in columns if not taken & {str(at), names[at].casefold()}]
    values = {at: set(sample(column(rows, at))) - {""} for at in free}
    found = {at: sum(map(images.has, values[at])) for at in free}
    suffixed = [at for at in free if mostly(map(has_suffix, values[at]))]
    choices = [at for at in free if found[at]] or suffixed
    if not choices:
        named = (at for at in free if PATH_NAME.fullmatch(names[at]))
        return guess if guess in free else next(named, guess)

    def prefer(test: Callable[[int], object]) -> None:
        choices[:] = list(filter(test, choices)) or choices

    whole = [at for at in choices if at in suffixed or any(map(images.has_exactly, values[at]))]
    choices = whole or choices
    prefer(lambda at: not LABEL_LIKE.search(names[at]))
    prefer(lambda at: PATH_NAME.fullmatch(names[at]) and names[at].casefold() != "id")
    if whole:
        return choices[0]
    if not has_header and width > 2 and is_mxnet(file, rows) and width - 1 in choices:
        return width - 1
    prefer(lambda at: names[at].casefold() == "id" or not ROW_NUMBER_NAME.fullmatch(names[at]))
    prefer(lambda at: names[at].casefold() == "id" or _IMAGE_LIKE.search(names[at]))
    prefer(lambda at: 2 * found[at] > max(found[other] for other in choices))
    prefer(lambda at: len(set(column(rows, at))) == len(rows))
    numbered = width > 2 and len(rows) > 2 and counts_up(column(rows, 0))
    if len(choices) > 1 and (has_header or numbered):
        raise ValueError(
            f"any of the columns {[names[at] or at for at in choices]} may name the images. "
            "In a header, call the right one 'path', or write the extensions"
        )
    return choices[0]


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
