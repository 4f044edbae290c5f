"""Telling rows from the lines between them, also where a row starts with #."""

import re

from dataloader.vision.index.fields import DELIMITERS, Delimited, try_split
from dataloader.vision.index.labels import INTEGER
from dataloader.vision.index.places import Places, has_suffix, name_end

_EMPTY = re.compile(r'[\s,;"]*')
_CELL_ERROR = re.compile(r"#(NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!)")  # a spreadsheet's


def is_filler(line: str, places: Places, delimiters: str = DELIMITERS) -> bool:
    """Whether the line is blank, an empty row of a spreadsheet, or a comment."""
    text = line.strip()
    if text[:1] != "#":
        return _EMPTY.fullmatch(text) is not None
    if _CELL_ERROR.match(text) or (text[1:2] == "\t" and places.has_exactly(text[2:])):
        return False
    words = text.split()
    if not words[0].strip("#"):
        return True
    match = name_end().search(text)
    if match and places.has(text[: match.end()]):
        return False
    if match and places.has(text[: match.end()].lstrip("#")):
        return True
    # "#1.png 3" may be a file, and a missing file is better reported than a row dropped.
    for delimiter in delimiters:
        fields = try_split(Delimited(delimiter, 0), text)
        if len(fields) > 1 and any(has_suffix(f) or (f and places.has(f)) for f in fields[:32]):
            return False
    return len(words) < 2 or not INTEGER.fullmatch(words[-1])
