"""Telling the titles and the header at the top of a file from its rows.

The two mistakes are not equally bad. A header that is taken for a row fails loudly, as a missing
image, whereas a row that is taken for a header is lost without a word. So a line counts as a title
only if something shows that it is one, and where it could be either the user is asked.
"""

import re

from dataloader.core.messages import Message, Option
from dataloader.index.fields import Spaced, Splitter, try_split
from dataloader.index.files import ImageFinder, has_suffix, sample, suffix_pattern
from dataloader.index.first_rows import (
    PATH_NAME,
    SplitLines,
    column,
    mostly,
    usual_width,
)
from dataloader.index.labels import is_number, is_numeric
from dataloader.index.text import Line, Text

_ANY_SUFFIX = re.compile(r"\S\.[A-Za-z]\w{1,4}$")


def count_titles(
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
    later_paths = column(later, at)
    width = len(later[0])
    suffixes = any(map(has_suffix, later_paths))
    pandas = [str(number) for number in range(width)]  # pandas numbers columns that have no names.
    if row == ["", *pandas[:-1]] or (row == pandas and not is_number(later_paths[0])):
        return True
    if ("/" in path or "\\" in path) and " " not in path:
        return False
    if any(PATH_NAME.fullmatch(other) and not images.has(other) for other in later_paths[:3]):
        return True
    if suffixes and _ANY_SUFFIX.search(path):  # The extension is probably mistyped.
        return False
    if len(row) != width:
        return suffixes or " " in path
    return _is_title_by_labels(row, later, at, images)


def _is_title_by_labels(
    row: list[str], later: SplitLines, at: int, images: ImageFinder
) -> bool | None:
    """Judge a line that is as wide as the rows, by whether its other fields look like theirs."""
    path = row[at]
    later_paths = column(later, at)
    suffixes = any(map(has_suffix, later_paths))
    below = {other: column(later, other) for other in range(len(row)) if other != at}
    if any(row[other] in values for other, values in below.items()):
        return False
    above_numbers = [
        row[other] for other, values in below.items() if mostly(map(is_numeric, values))
    ]
    if any(map(is_numeric, above_numbers)):
        return suffixes and " " in path
    if above_numbers:
        like_an_id = not suffixes and any(map(str.isdigit, path))
        return None if like_an_id else True
    if suffixes:
        return True
    return None if mostly(map(images.has, sample(later_paths))) else False


def header_in_comment(comment: str, splitter: Splitter, rows: SplitLines) -> str | None:
    """`np.savetxt` writes the names of the columns in a comment above the rows."""
    line = comment.lstrip().lstrip("#").lstrip(" ")
    names = try_split(splitter, line) if splitter.delimiter else line.split()
    fits = len(names) == usual_width(rows) > splitter.path
    return line if fits and PATH_NAME.fullmatch(names[splitter.path]) else None
