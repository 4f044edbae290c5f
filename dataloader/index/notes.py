"""The comments at the top of a list that the command has written.

They keep the numbers of the classes, and say that cells have been guarded against being run as
formulas. docs/reference/formats.md describes them. A list that needs neither has no notes, so that
any CSV reader takes it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

VERSION = 1

# A spreadsheet fills short rows up with delimiters.
_FIRST_LINE = re.compile(r"# dataloader list ([0-9]{1,9})[,;\t ]*")
_CLASS_LINE = re.compile(r"# class [0-9]+: (.*?)[,;\t]*")
_ESCAPED_IN_NAMES = re.compile(r'[,;"%]|[^\S ]|^ | $|[\0-\x1f]')

# Any of the three delimiters may be the one at which a spreadsheet cuts the line.
_CELL_START = r'((?:^|[,;\t]) *(?:" *)?)'
# A number with a sign is no formula. Between quotes, a delimiter does not end its cell.
_SIGNED = r"[-+](?:[0-9.]|inf)"
_IN_NUMBERS = r"[-+0-9.eE )\]]|inf"
_NUMBERS = rf'(?<!"){_SIGNED}(?:{_IN_NUMBERS})*(?:[,;\t"]|$)|{_SIGNED}(?:{_IN_NUMBERS}|[,;])*"'
_FORMULA = re.compile(rf"{_CELL_START}(?='*[-+=@])(?!{_NUMBERS})", re.MULTILINE)
_GUARDED = re.compile(rf"{_CELL_START}'(?='*[-+=@])", re.MULTILINE)


class Notes(NamedTuple):
    lines: int = 0  # The notes take this many lines. With none, the list has no notes.
    classes: Sequence[str] = ()


def read_notes(lines: Iterable[str]) -> Notes:
    rest = iter(lines)
    first = _FIRST_LINE.fullmatch(next(rest, ""))
    if not first:
        return Notes()
    if int(first[1]) > VERSION:
        raise ValueError(f"the list has format version {first[1]}: upgrade dataloader to read it")
    classes = []
    while found := _CLASS_LINE.fullmatch(next(rest, "")):
        classes.append(unquote(found[1]))
    return Notes(1 + len(classes), list(dict.fromkeys(classes)))


def with_notes(text: str, classes: Sequence[str]) -> str:
    """Return what a file has to hold, for this text to be read from it with these classes."""
    guarded = _FORMULA.sub(r"\1'", text)
    if guarded == text and not classes:
        return text
    lines = [f"# dataloader list {VERSION}\n"]
    for number, name in enumerate(classes):
        escaped = _ESCAPED_IN_NAMES.sub(lambda found: quote(found[0]), name)
        lines.append(f"# class {number}: {escaped}\n")
    return "".join(lines) + guarded


def unguarded(text: str) -> str:
    return _GUARDED.sub(r"\1", text)
