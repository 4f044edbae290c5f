"""From the text of label fields to a column of labels."""

import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataloader.vision.columns import Labels, Strings
from dataloader.vision.index.places import name_end

KINDS = ("auto", "int", "float", "vector", "class", "text", "image", "none")

INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
GROUPED = re.compile(r"(?=.*,)[+-]?[1-9][0-9]{0,2}([,.][0-9]{3})+([,.][0-9]+)?")
ADORNED = re.compile(r"[-\u2212(]?[$€£¥]?[0-9][0-9.,]* ?[%€]?\)?")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_OR_NAMES = "If the labels are names or text, pass label='class' or label='text'"


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def parts(text: str) -> list[str]:
    """Of a vector such as "0,1,0" or "[0.5 2]". In a spreadsheet, "(2)" is negative."""
    ends = text[:1] + text[-1:]
    if ends == "[]" or (ends == "()" and not is_number(text[1:-1].strip())):
        text = text[1:-1].strip()
    return _SEPARATOR.split(text)


def is_numeric(text: str) -> bool:
    return all(map(is_number, parts(text)))


def has_decimal_comma(text: str) -> bool:
    return _DECIMAL_COMMA.fullmatch(text) is not None


def _refuse_joined_rows(label: str) -> None:
    """As `cat` makes them of a file that does not end in a line break."""
    if (match := name_end().search(label)) and match.end() < len(label):
        raise ValueError("this seems to be two rows: put a line break between them")


class Collector:
    """Keeps the labels of good rows. `add` raises ValueError for any other, and keeps nothing."""

    classes: list[str] | None = None

    def add(self, fields: list[str], line: int) -> None:
        pass

    def column(self, rows: int) -> Any:
        return None

    def odd_one(self) -> tuple[int, str] | None:
        """A line and its fault, if that shows only when all rows are known."""
        return None


class Numbers(Collector):
    """`length` is None for single numbers. `kind` is what the user asked for."""

    def __init__(self, kind: str, length: int | None, classes: list[str] | None) -> None:
        self.kind, self.length, self.classes = kind, length, classes
        self.labels = Labels()
        self.whole = False  # MXNet writes its integers as floats
        self._fractions, self._fraction_line = 0, 0

    def add(self, fields: list[str], line: int) -> None:
        if self.kind == "float":
            fields = [f.replace(",", ".") if has_decimal_comma(f) else f for f in fields]
        words = fields if len(fields) > 1 or fields[0].isdigit() else parts(fields[0])
        if len(words) != (self.length or 1):
            _refuse_joined_rows(fields[0])
            if self.length is None and is_numeric(fields[0]):
                comma = ". For a decimal comma, pass label='float'" * has_decimal_comma(fields[0])
                raise ValueError(f"expected one label after the path, but there are several{comma}")
            if self.length is not None:
                raise ValueError(
                    f"the label has {len(words)} values, where other rows have {self.length}. "
                    "To keep each label as it is written, pass label='text'"
                )
            words = fields
        values = [self._number(word) for word in words]
        if self.classes is not None and values[0] not in range(len(self.classes)):
            raise ValueError(f"there is no class {values[0]} among the {len(self.classes)} classes")
        self.labels.append(values[0] if self.length is None else values)
        if self.length is None and type(values[0]) is float:
            self._fractions, self._fraction_line = self._fractions + 1, line

    def column(self, rows: int) -> Any:
        return self.labels.column(rows)

    def odd_one(self) -> tuple[int, str] | None:
        if self.kind != "auto" or self._fractions != 1 or len(self.labels) < 5:
            return None
        return (
            self._fraction_line,
            "only this label is not an integer. If it is right, pass label='float'",
        )

    def _number(self, word: str) -> int | float:
        if self.kind != "float" and INTEGER.fullmatch(word):
            if len(word) > 40 or int(word).bit_length() > 63:
                raise ValueError(f"the label {word[:40]} is too large for 64 bits. {_OR_NAMES}")
            return int(word)
        special = word.lower().lstrip("+-") in ("nan", "inf")
        if special and self.kind in ("float", "vector"):
            return float(word)
        if not is_number(word) or not math.isfinite(value := float(word)):
            cure = "To allow it, pass label='float'" if special else _OR_NAMES
            raise ValueError(f"the label {word!r} is not an integer or a decimal number. {cure}")
        if (self.whole or self.kind == "int") and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if self.kind == "int":
            raise ValueError(f"the label {word!r} is not an integer")
        return value


class Classes(Collector):
    """Names, numbered as `classes` lists them or else in sorted order."""

    def __init__(self, classes: list[str] | None) -> None:
        self.classes = classes
        self._numbers = {name: number for number, name in enumerate(classes or ())}
        self._labels = array("q")

    def add(self, fields: list[str], line: int) -> None:
        (name,) = fields
        if name not in self._numbers:
            if self.classes is not None:
                raise ValueError(f"the class {name!r} is not among those given as classes=")
            _refuse_joined_rows(name)
        self._labels.append(self._numbers.setdefault(name, len(self._numbers)))

    def column(self, rows: int) -> Any:
        labels = np.frombuffer(self._labels, np.int64)
        if self.classes is not None:
            return labels
        self.classes = sorted(self._numbers)
        return np.argsort([self._numbers[name] for name in self.classes]).astype(np.int64)[labels]


class Texts(Collector):
    def __init__(self, strings: Strings) -> None:
        self._strings = strings

    def add(self, fields: list[str], line: int) -> None:
        self._strings.append(fields[0])

    def column(self, rows: int) -> Any:
        return self._strings


def check_classes(classes: Any) -> list[str] | None:
    if classes is None:
        return None
    if isinstance(classes, dict) and sorted(classes.values()) == list(range(len(classes))):
        classes = sorted(classes, key=classes.__getitem__)
    if isinstance(classes, str | bytes) or not isinstance(classes, Sequence | np.ndarray):
        raise TypeError(f"classes must list the names in their order, not be {classes!r}")
    names = [str(name) for name in classes]
    if len(set(names)) != len(names):
        raise ValueError(f"classes lists {max(names, key=names.count)!r} more than once")
    return names
