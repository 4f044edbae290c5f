"""Telling titles and a header from the first row."""

import re

from dataloader.vision.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.vision.index.labels import is_number, is_numeric
from dataloader.vision.index.places import Places, has_suffix, name_end
from dataloader.vision.index.survey import Rows, column, mostly, spread, usual_width
from dataloader.vision.index.text import Line, bad_line

LABEL_LIKE = re.compile(r"(?i)mask|label|target|class|seg|annot|categor|(?<![a-z])gt")
ROW_NAMES = re.compile(r"(?i)|#|id|idx|index|no\.?|row|unnamed: 0.*|序号")

_PATH_NAMES = re.compile(
    r"(?i)((image|img|file|photo|picture)s?[ _-]?)?(id|path|name|file|filename|)|fname|文件名?|路径"
)
_ANY_SUFFIX = re.compile(r"\S\.[A-Za-z]\w{1,4}$")


def is_path_name(field: str) -> bool:
    return bool(field and _PATH_NAMES.fullmatch(field))


def first_row(
    file: str, head: list[Line], rows: Rows, splitter: Splitter, places: Places, header: bool | None
) -> int:
    """Titles and a header come first. What could be a faulty row is kept, to be reported."""
    paths = column(rows, splitter.path)
    width = usual_width([r for r, p in zip(rows, paths, strict=True) if has_suffix(p)] or rows)
    if header:
        return next(n for n, row in enumerate(rows) if len(row) >= width) + 1
    for n, ((number, line), path) in enumerate(zip(head, paths, strict=True)):
        if name_end().search(line) or (path and places.has(path)):
            return n
        later = [row for row in rows[n + 1 :] if len(row) == width > splitter.path]
        verdict: bool | None
        if isinstance(splitter, Spaced) and splitter.last:  # only as in "Training set 2024"
            wordy = (" " in path and not _ANY_SUFFIX.search(path)) or rows[n] == ["0", "1"]
            verdict = wordy and mostly(map(has_suffix, paths[n + 1 :]))
        else:
            verdict = _is_title(rows[n], later, splitter.path, places)
        if verdict is None:
            problem = "this may be a header or a missing image: pass header=True or False"
            raise bad_line(file, number, problem, line)
        if not verdict:
            return n
    return len(rows)


def commented_header(comment: str, splitter: Splitter, rows: Rows) -> str | None:
    """The names in a comment above the rows, as `np.savetxt` writes them."""
    line = comment.lstrip().lstrip("#").lstrip(" ")
    names = try_split(splitter, line) if isinstance(splitter, Delimited) else line.split()
    fits = len(names) == usual_width(rows) > splitter.path and is_path_name(names[splitter.path])
    return line if fits else None


def _is_title(row: list[str], later: Rows, at: int, places: Places) -> bool | None:
    """For a line that names no image by its extension or on the disk. None if it is unclear."""
    path = row[at] if at < len(row) else ""
    if is_path_name(path):
        return True
    if not later:
        return False
    others, width = column(later, at), len(later[0])
    named = any(map(has_suffix, others))
    unnamed = [str(number) for number in range(width)]  # as pandas heads its columns
    if row == ["", *unnamed[:-1]] or (row == unnamed and not is_number(others[0])):
        return True
    if ("/" in path or "\\" in path) and " " not in path:
        return False
    if any(is_path_name(other) and not places.has(other) for other in others[:3]):
        return True
    if named and _ANY_SUFFIX.search(path):  # a mistyped extension
        return False
    if len(row) != width:
        return named or " " in path
    labels = [(row[c], column(later, c)) for c in range(width) if c != at]
    if any(own in values for own, values in labels):
        return False
    if numbers := [own for own, values in labels if mostly(map(is_numeric, values))]:
        if any(map(is_numeric, numbers)):
            return named and " " in path
        like_an_id = not named and any(map(str.isdigit, path))
        return None if like_an_id else True
    if named:
        return True
    return None if mostly(map(places.has, spread(others))) else False
