"""The plainest dialect: a path, spaces or tabs, and an integer."""

import re

from dataloader.vision.index.labels import INTEGER
from dataloader.vision.index.text import Line

_MORE_COLUMNS = re.compile(r"\.\w+\s+[-+.0-9][-+.,0-9\s]*$")


def refuse_more_labels(path: str) -> None:
    if not path[-1].isalpha() and _MORE_COLUMNS.search(path):
        raise ValueError("expected one label after the path, but there are several")


def parse_line(line: str) -> tuple[str, int] | None:
    fields = line.strip().rsplit(None, 1)
    is_row = len(fields) == 2 and INTEGER.fullmatch(fields[1])
    if line.lstrip().startswith("#") and (not is_row or fields[0].split()[0].strip("#") == ""):
        return None
    if len(fields) != 2:
        raise ValueError("expected a path, a space or tab, and an integer label")
    path, label = fields
    if not is_row:
        raise ValueError(f"the label {label!r} is not an integer")
    refuse_more_labels(path)
    return path, int(label)


def rows(head: list[Line]) -> list[Line]:
    """Without the comments. Empty, unless every line is of this dialect."""
    try:
        return [row for row in head if parse_line(row[1])]
    except ValueError:
        return []
