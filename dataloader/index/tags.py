"""Labels that have several tags in one cell."""

import ast
import re
from array import array
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dataloader.core.messages import Option, option_error

MOST_VALUES = 1 << 30  # The vectors of all rows may have this many values together.
SEPARATORS = "|;,"

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def listed_tags(cell: str) -> list[str] | None:
    """Split a cell that has a separator or is a list. Return None for one that has only words."""
    if cell[:1] == "[" and cell[-1:] == "]":
        # NumPy writes a list without commas, so the whole is no literal.
        quoted = _QUOTED.findall(cell)
        if quoted:
            return _filled([_unquoted(each) for each in quoted])
        return _filled(cell[1:-1].split("," if "," in cell else None))
    separator = next((each for each in SEPARATORS if each in cell), None)
    return None if separator is None else _filled(cell.split(separator))


def as_cell(tags: Sequence[str]) -> str:
    """Write tags so that they are read back the same."""
    are_words = all(re.fullmatch(r"[^\s|;,\[]+", tag) for tag in tags)
    return "|".join(tags) if are_words else repr(list(tags))


def _unquoted(quoted: str) -> str:
    with suppress(SyntaxError, ValueError):
        if "\\" in quoted:
            return str(ast.literal_eval(quoted))
    return quoted[1:-1]


def _filled(tags: list[str]) -> list[str]:
    return [tag.strip() for tag in tags if tag.strip()]


class Tags:
    """This gives each row a vector with a 1 for each of its tags, in the order of `classes`."""

    def __init__(self, classes: list[str] | None, known: Sequence[str]) -> None:
        self.classes = classes
        self.known = known if classes is None else classes
        self.first_lines: dict[str, int] = {}  # These are the tags that were not known.
        self._whole = set(self.known)
        self._cells: dict[str, int] = {}  # Rows share few different cells, so those are numbered.
        self._cell_lines: list[int] = []
        self._rows = array("q")

    def add(self, fields: list[str], line: int) -> None:
        (cell,) = fields
        if cell not in self._cells:
            if self.classes is not None:
                self._require_known(self._split(cell, at_spaces=True))
            self._cells[cell] = len(self._cells)
            self._cell_lines.append(line)
        self._rows.append(self._cells[cell])

    def column(self, rows: int) -> NDArray[np.float32]:
        # Where other cells have a separator, "No Finding" is one tag.
        has_separators = any(listed_tags(cell) is not None for cell in self._cells)
        at_spaces = self.classes is not None or not has_separators
        cells = [self._split(cell, at_spaces) for cell in self._cells]
        for tags, line in zip(cells, self._cell_lines, strict=True):
            for tag in tags:
                if tag not in self._whole:
                    self.first_lines.setdefault(tag, line)
        self._refuse_unsplit_cells()
        self.classes = [*self.known, *_in_order(self.first_lines)]
        if not self.classes:
            raise option_error(
                "no row has a tag. To read the paths alone, pass ", Option("label", None)
            )
        if rows * len(self.classes) > MOST_VALUES:
            raise option_error(
                f"{rows:,} rows of {len(self.classes):,} tags are over the limit of "
                f"{MOST_VALUES:,} values. Pass ",
                Option("label", "text"),
                ", and a target_transform that makes each vector",
            )
        numbers = {tag: number for number, tag in enumerate(self.classes)}
        vectors = np.zeros((len(cells), len(numbers)), np.bool_)
        for vector, tags in zip(vectors, cells, strict=True):
            vector[[numbers[tag] for tag in tags]] = True
        return vectors[np.frombuffer(self._rows, np.int64)].astype(np.float32)

    def _split(self, cell: str, at_spaces: bool) -> list[str]:
        if cell in self._whole:
            return [cell]
        tags = listed_tags(cell)
        if tags is not None:
            return tags
        return cell.split() if at_spaces else _filled([cell])

    def _refuse_unsplit_cells(self) -> None:
        """One stray comma in a column of spaced tags would make a tag of each combination."""
        tags = {*self.known, *self.first_lines}
        listed = {tag for cell in self._cells for tag in listed_tags(cell) or ()}
        for tag, line in self.first_lines.items():
            words = tag.split()
            if len(words) > 1 and tag not in listed and tags.issuperset(words):
                raise option_error(
                    f"{tag!r} (line {line}) may be one tag or {len(words)}, since other cells "
                    "have a separator. Separate all cells in one way, or list the tags in ",
                    Option("classes"),
                )

    def _require_known(self, tags: list[str]) -> None:
        for tag in tags:
            if tag not in self._whole:
                raise option_error(
                    f"the tag {tag!r} is not among those given as ", Option("classes")
                )


def _in_order(tags: Collection[str]) -> list[str]:
    are_numbers = all(re.fullmatch("[0-9]{1,18}", tag) for tag in tags)
    return sorted(sorted(tags), key=int) if are_numbers else sorted(tags)
