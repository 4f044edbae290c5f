"""Turning the text of label fields into a column of labels."""

import math
import re
import unicodedata
from array import array
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.messages import Message, Option, option_error
from dataloader.core.rows import Strings
from dataloader.index.columns import Labels
from dataloader.index.files import suffix_pattern

Missing = int | float | str | None  # This is what a blank label cell stands for.

INTEGER = re.compile(r"[+-]?[0-9]+")
DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_BLANK = -1  # As an index, this picks the number that follows those of the classes.
_OR_NAMES = Message(
    "If the labels are names or text, pass ",
    Option("label", "class"),
    " or ",
    Option("label", "text"),
)
_OR_COMMA = Message("For a decimal comma, pass ", Option("label", "float"))
_OR_TAGS = Message("If each number is a tag, pass ", Option("label", "tags"))


def column_as(name: str, kind: str) -> Option:
    """Advise reading a column as this kind. A column without a name is left to be found."""
    label = f"{name}:".lstrip(":") + kind
    return Option("label", label, wording=f"label='{label}'")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_numeric(text: str) -> bool:
    """Return whether the text is a number or a vector of numbers."""
    return all(map(is_number, split_numbers([text])))


def split_numbers(fields: list[str], decimal_comma: bool = False) -> list[str]:
    """Return a label's values, from several fields or from one such as "0,1,0" or "[0.5 2]"."""
    if decimal_comma:
        fields = [f.replace(",", ".") if DECIMAL_COMMA.fullmatch(f) else f for f in fields]
    if len(fields) > 1 or (text := fields[0]).isdigit():
        return fields
    ends = text[:1] + text[-1:]
    # In a spreadsheet, "(2)" is a negative number and not a vector.
    if ends == "[]" or (ends == "()" and not is_number(text[1:-1].strip())):
        text = text[1:-1].strip()
    return _SEPARATOR.split(text)


def _refuse_joined_rows(label: str) -> None:
    """`cat` joins two rows when a file does not end in a line break."""
    match = suffix_pattern().search(label)
    if match and match.end() < len(label):
        raise ValueError("this seems to be two rows: put a line break between them")


class Texts:
    """This keeps labels as they are written. `strings` is None if the rows have no labels."""

    classes = None

    def __init__(self, strings: Strings | None, missing: str = "") -> None:
        self.strings = strings
        self._missing = missing

    def add(self, fields: list[str], line: int) -> None:
        if self.strings is not None:
            self.strings.append(fields[0] or self._missing)

    def column(self, rows: int) -> Any:
        return self.strings


class Numbers:
    """This keeps vectors of `length` numbers, or single numbers if `length` is None."""

    def __init__(
        self,
        kind: str,
        length: int | None,
        classes: list[str] | None,
        missing: int | float | None,
        mxnet: bool = False,
    ) -> None:
        self.kind = kind
        self.length = length
        self.classes = classes
        self._missing = float(missing) if missing is not None and kind == "float" else missing
        self.values = Labels()
        self._mxnet = mxnet  # MXNet writes its integers as floats.
        self._decimals = 0
        self._decimal_line = 0

    def add(self, fields: list[str], line: int) -> None:
        """Keep the label, or raise ValueError and keep nothing."""
        if self._missing is not None and not any(fields):
            self.values.append(
                self._missing if self.length is None else [self._missing] * self.length
            )
            return
        words = split_numbers(fields, self.kind == "float")
        if len(words) != (self.length or 1):
            _refuse_joined_rows(fields[0])
            if self.length is not None:
                raise option_error(
                    f"the label has {len(words)} values, where other rows have {self.length}. ",
                    _OR_TAGS,
                    ". To keep each label as it is written, pass ",
                    Option("label", "text"),
                )
            if is_numeric(fields[0]):
                cure = _OR_COMMA if DECIMAL_COMMA.fullmatch(fields[0]) else _OR_TAGS
                raise option_error(
                    "expected one label after the path, but there are several. ", cure
                )
            words = fields
        values = [self._number(word) for word in words]
        if self.classes is not None and values[0] not in range(len(self.classes)):
            raise ValueError(f"there is no class {values[0]} among the {len(self.classes)} classes")
        self.values.append(values[0] if self.length is None else values)
        if self.length is None and type(values[0]) is float:
            self._decimals = self._decimals + 1
            self._decimal_line = line

    def extend(self, values: NDArray[Any]) -> bool:
        """Keep a label from each row of the array, or keep none and leave them to `add`."""
        if values.shape[1] != (self.length or 1) or self.classes is not None:
            return False
        if values.dtype.kind == "f":
            if self.kind == "int" or self._mxnet or not (abs(values) < 2**53).all():
                return False
            if self.kind == "auto" and self.length is None:
                decimals = int(np.count_nonzero(values % 1))
                if decimals < 2:
                    return False
                self._decimals += decimals
        values = values.astype(np.float64) if self.kind == "float" else values
        self.values.extend(values[:, 0] if self.length is None else values)
        return True

    def column(self, rows: int) -> Any:
        return self.values.column(rows)

    def lone_decimal(self) -> int | None:
        """Return the line of the only decimal among many integers, which is probably a typo."""
        lone = self.kind == "auto" and self._decimals == 1 and len(self.values) >= 5
        return self._decimal_line if lone else None

    def _number(self, word: str) -> int | float:
        if not word and self._missing is not None:
            return self._missing
        if self.kind != "float" and INTEGER.fullmatch(word):
            if len(word) > 40 or int(word).bit_length() > 63:
                raise option_error(f"the label {word[:40]} is too large for 64 bits. ", _OR_NAMES)
            return int(word)
        special = word.lower().lstrip("+-") in ("nan", "inf")
        if special and self.kind in ("float", "vector"):
            return float(word)
        if not is_number(word) or not math.isfinite(value := float(word)):
            cure = _OR_TAGS if "|" in word else _OR_NAMES
            cure = Message("To allow it, pass ", Option("label", "float")) if special else cure
            raise option_error(f"the label {word!r} is not an integer or a decimal number. ", cure)
        if (self._mxnet or self.kind == "int") and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if self.kind == "int":
            raise ValueError(f"the label {word!r} is not an integer")
        return value


def in_order(names: Collection[str]) -> list[str]:
    """Sort the names of classes. Those from 0 to N keep these numbers."""
    numbers = {int(name): name for name in names if re.fullmatch("[0-9]{1,18}", name)}
    if numbers.keys() == set(range(len(names))):
        return [numbers[number] for number in range(len(names))]
    return sorted(names)


class Classes:
    """This numbers names in the order of `classes`. Without those, new names follow the `known`."""

    def __init__(
        self, classes: list[str] | None, missing: Missing, known: Sequence[str] = ()
    ) -> None:
        if isinstance(missing, float) or missing == "":
            raise ValueError(f"for classes, missing must be a name or an integer, not {missing!r}")
        self.classes = classes
        self._missing = missing
        self.known = known if classes is None else classes
        self.first_lines: dict[str, int] = {}  # These are the names that were not known.
        self._numbers = {name: number for number, name in enumerate(self.known)}
        # macOS spells an accent as a character of its own, which is the same text.
        self._spellings = {composed(name): name for name in self.known}
        self._labels = array("q")

    def add(self, fields: list[str], line: int) -> None:
        (name,) = fields
        if not name and isinstance(self._missing, str):
            name = self._missing
        elif not name:
            self._labels.append(_BLANK)
            return
        if name not in self._numbers:
            name = self._spellings.get(composed(name), name)
        if name not in self._numbers:
            if self.classes is not None:
                raise option_error(
                    f"the class {name!r} is not among those given as ", Option("classes")
                )
            _refuse_joined_rows(name)
            self.first_lines[name] = line
            self._spellings[composed(name)] = name
        self._labels.append(self._numbers.setdefault(name, len(self._numbers)))

    def extend(self, names: list[str], first_line: int) -> bool:
        """Keep the names of consecutive lines, or keep none and leave them to `add`."""
        new = [name for name in dict.fromkeys(names) if name not in self._numbers]
        if new:
            if self.classes is not None or suffix_pattern().search("\n".join(new)):
                return False
            spellings = {composed(name): name for name in new}
            if len(spellings) < len(new) or not self._spellings.keys().isdisjoint(spellings):
                return False
            self._spellings |= spellings
            last_line = first_line + len(names) - 1
            lines = dict(zip(reversed(names), range(last_line, first_line - 1, -1), strict=True))
            for name in new:
                self.first_lines[name] = lines[name]
                self._numbers[name] = len(self._numbers)
        self._labels.extend(map(self._numbers.__getitem__, names))
        return True

    def __len__(self) -> int:
        return len(self._labels)

    def column(self, rows: int) -> Any:
        labels = np.frombuffer(self._labels, np.int64)
        numbers = list(range(len(self._numbers)))
        if self.classes is None:
            self.classes = [*self.known, *in_order(self.first_lines)]
            numbers = np.argsort([self._numbers[name] for name in self.classes]).tolist()
        blank = self._missing if isinstance(self._missing, int) else 0
        return np.array([*numbers, blank], np.int64)[labels]


class FolderClasses(Classes):
    """This is given each image's path, and takes the name of its folder."""

    def add(self, fields: list[str], line: int) -> None:
        folders = [name for name in re.split(r"[/\\]", fields[0])[:-1] if name.strip(".")]
        if not folders:
            raise ValueError("there is no label, and the path has no folder to name its class")
        if folders[-1].lower() == "images" and folders[-1] not in self.known:
            raise ValueError(f"there is no label, and its folder {folders[-1]!r} names no class")
        super().add(folders[-1:], line)


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def check_missing(missing: Any) -> Missing:
    if missing is None or isinstance(missing, str):
        return missing
    if not isinstance(missing, Real):
        raise TypeError(f"missing must be a number, the name of a class or a text, not {missing!r}")
    return int(missing) if isinstance(missing, Integral) else float(missing)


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
