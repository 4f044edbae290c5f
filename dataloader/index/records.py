"""Rows that are already split into values: a list, a DataFrame or a JSON file.

Each value is written as a table would hold it, so that labels follow the same rules everywhere.
"""

import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.messages import Option, option_error
from dataloader.index.dialect import HEAD, Dialect
from dataloader.index.fields import Delimited
from dataloader.index.files import ImageFinder, has_suffix
from dataloader.index.labels import Numbers
from dataloader.index.layout import LabelLayout
from dataloader.index.path_column import path_column
from dataloader.index.reading import Reading, parse_label
from dataloader.index.table import OnBad, RowCollector
from dataloader.index.text import Origin, Text

RowValues = tuple[int, Any]  # A row comes with its number. One that cannot be read is a ValueError.

_ROWS_AT_ONCE = 4096
_JSON_ARRAY = re.compile(r'\s*\[\s*([\[{"]|\]\s*$)')


class Records(NamedTuple):
    origin: Origin
    rows: Callable[[], Iterator[RowValues]]
    names: list[str] | None = None  # Without them, the rows may be dicts.


def in_memory(given: Any) -> Records:
    if hasattr(given, "columns"):
        return _frame(given)
    kind = type(given).__name__
    if isinstance(given, set | frozenset):
        raise TypeError(f"the order of a {kind} differs from run to run: pass sorted(paths)")
    if isinstance(given, Mapping):
        raise TypeError(f"pass the rows and not a {kind}, as in list(labels_by_path.items())")
    if not isinstance(given, Iterable) or hasattr(given, "read"):
        raise TypeError(
            "index must name a file or a folder, or be a DataFrame or a sequence of paths or of "
            f"(path, label), and not {reprlib.repr(given)}"
        )
    return Records(Origin("the list", "row"), partial(enumerate, list(given)))


def _frame(frame: Any) -> Records:
    names = list(map(str, frame.columns))
    if len(set(names)) != len(names):
        raise ValueError(f"the DataFrame has two columns named {max(names, key=names.count)!r}")
    columns = [_with_integers(frame[name].to_list()) for name in frame.columns]
    # Paths are often made the index of a pandas frame.
    keys = frame.index.to_list() if hasattr(frame, "index") else []
    if keys and isinstance(keys[0], str | os.PathLike):
        name = frame.index.name or ("path" if has_suffix(os.fspath(keys[0])) else None)
        if name is not None and str(name) not in names:
            names = [*names, str(name)]
            columns = [*columns, keys]
    origin = Origin("the DataFrame", "row")
    return Records(origin, lambda: enumerate(zip(*columns, strict=True)), names)


def _with_integers(values: list[Any]) -> list[Any]:
    """pandas turns a column of integers into floats once it has a blank."""
    are_whole = all(type(each) is float and (each.is_integer() or each != each) for each in values)
    if are_whole and any(map(math.isnan, values)):
        return [None if math.isnan(each) else int(each) for each in values]
    return values


def in_json(text: Text) -> Records | None:
    """Return the rows if the file is JSON Lines or a JSON array."""
    name = text.file.lower()
    array = _JSON_ARRAY.match(text.beginning())
    if name.endswith((".jsonl", ".ndjson")):
        return _json_array(text) if array and array[1] == "{" else _json_lines(text)
    if array:
        return _json_array(text)
    first = next((line.strip() for _, line in text.lines() if line.strip()[:1] not in "#"), "")
    is_object = first[:1] == "{" and first[1:].lstrip()[:1] == '"' and first[-1:] == "}"
    if is_object or (text.notes.lines and _JSON_ARRAY.match(first)):
        return _json_lines(text)
    is_json = name.endswith(".json") and first.startswith(("{", "[", "//", "/*", "`"))
    return _json_array(text) if is_json else None


def _json_array(text: Text) -> Records:
    try:
        rows = json.loads(text.whole())
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # Each line may be an array of its own.
            return _json_lines(text)
        raise text.error(error.lineno, f"this is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise text.refusal("its JSON is nested too deeply") from None
    if not isinstance(rows, list):
        raise text.refusal("it is a JSON object, and no array of records. Load it, and pass a list")
    return Records(Origin(text.file, "record"), partial(enumerate, rows, 1))


def _json_lines(text: Text) -> Records:
    def parse(line: str) -> Any:
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            return ValueError(f"this is not one JSON value ({getattr(error, 'msg', error)})")

    def rows() -> Iterator[RowValues]:
        lines = ((number, line) for number, line in text.lines() if line.strip()[:1] not in "#")
        return ((number, parse(line)) for number, line in lines)

    return Records(text, rows)


def table(
    records: Records, images: ImageFinder, how: Reading, on_bad: OnBad, skip: Collection[int | None]
) -> RowCollector:
    origin = records.origin
    head = list(islice(records.rows(), HEAD))
    origin.require_rows(head)
    keys = dict.fromkeys(key for _, row in head if isinstance(row, Mapping) for key in row)
    names = records.names or list(map(str, keys))
    rows = []
    errors = []
    for number, row in head:
        try:
            rows.append([_as_text(value, strict=False) for value in _values(row, list(keys))])
        except ValueError as error:
            errors.append(origin.error(number, error))
    if not rows:
        raise errors[0]
    try:
        asked = parse_label(how.label).columns
        at = path_column(origin.file, images, 0, names, rows, asked) if names else 0
        found = Dialect(splitter=Delimited("\t", at), start=0, header=None, rows=rows, names=names)
        layout = LabelLayout(origin.file, found, how)
    except ValueError as error:
        raise origin.error(head[0][0], error) from None
    return _RecordTable(
        origin=origin,
        images=images,
        layout=layout,
        on_bad=on_bad,
        skip=skip,
        records=records,
        keys=list(keys),
        how=how,
    )


@dataclass
class _RecordTable(RowCollector):
    records: Records
    keys: list[Any]  # If the rows are dicts, these are their columns.
    how: Reading

    def _read_rows(self) -> None:
        rows = self.records.rows()
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            if self.skip or not self._read_numbers(some):
                for number, row in some:
                    self._read_row(number, row)

    def _read_numbers(self, rows: list[RowValues]) -> bool:
        """Take many rows at once if their labels are numbers, which need not become text."""
        layout = self.layout
        (first, _) = rows[0]
        (last, _) = rows[-1]
        if not isinstance(layout.labels, Numbers) or last - first + 1 != len(rows):
            return False
        with suppress(ValueError, TypeError, IndexError, RuntimeError):
            values = [self._checked(row) for _, row in rows]
            paths = [_as_text(each[layout.splitter.path]) for each in values]
            labels = np.array([[each[at] for at in layout.columns] for each in values])
            labels = labels[:, 0] if labels.ndim == 3 and len(layout.columns) == 1 else labels
            is_plain = labels.ndim == 2 and labels.dtype.kind in "bif" and all(paths)
            if is_plain and layout.labels.extend(labels):
                for path in paths:
                    self.paths.append(path)
                self.lines.append(first, len(rows))
                return True
        return False

    def _read_row(self, number: int, row: Any) -> None:
        try:
            values = self._checked(row)
            path = _as_text(values[self.layout.splitter.path])
            self._require_label(row)
            as_cell = _as_tags if self.layout.kind == "tags" else _as_text
            label = [as_cell(values[at]) if at < len(values) else "" for at in self.layout.columns]
            if self.layout.kind not in ("text", "image"):
                label = [cell.strip() for cell in label]
            self._require_filled(path, label)
            if number in self.skip:
                return
            self.layout.labels.add(label, number)
        except ValueError as error:
            self.on_bad(self.origin.error(number, error))
        else:
            self.paths.append(path)
            self.lines.append(number)

    def _require_label(self, row: Any) -> None:
        """These kinds take a blank for a value, so a mistyped key would pass for one."""
        layout = self.layout
        if layout.kind not in ("tags", "text", "boxes") or layout.missing is not None:
            return
        at = layout.columns[0]
        if self.keys:
            name = repr(self.keys[at]) if at < len(self.keys) else "label"
            has_it = at < len(self.keys) and self.keys[at] in row
            count = len(row)
        else:
            name = "label"
            count = len(_values(row, []))
            has_it = at < count
        # An image without boxes may be listed with nothing but its path.
        if not has_it and (layout.kind != "boxes" or count > 1):
            problem = f"the row has no {name}. If that is right, "
            if layout.kind == "text":
                raise option_error(problem, "pass ", Option("missing", ""), " for an empty text")
            raise ValueError(f"{problem}give it []")

    def _checked(self, row: Any) -> Any:
        values = _values(row, self.keys)
        layout = self.layout
        if len(values) > layout.max_fields:
            raise ValueError(f"there are {len(values)} values, where other rows have fewer")
        may_be_label = self.keys and not layout.columns and self.how.label == "auto"
        if may_be_label and (late := row.keys() - self.keys):
            raise option_error(
                f"the first {HEAD} rows have no {min(map(str, late))!r}, and no label. Give them "
                "one, or pass ",
                Option("label", None),
                " to read the paths alone",
            )
        return values


def _values(row: Any, keys: list[Any]) -> Any:
    if isinstance(row, ValueError):
        raise row
    if keys and isinstance(row, Mapping):
        return list(map(row.get, keys))
    if not keys and isinstance(row, str | bytes | os.PathLike):
        return [row]
    if not keys and (isinstance(row, tuple | list) or np.ndim(row) == 1) and len(row):
        return row
    expected = "a dict, as on other rows" if keys else "a path or (path, label)"
    raise ValueError(f"expected {expected}, but this is {reprlib.repr(row)}")


def _as_tags(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set):
        return repr([_as_text(tag) for tag in value])
    return _as_text(value)


def _as_text(value: Any, strict: bool = True) -> str:
    """Without `strict`, the value may be in a column that is never used."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, int | float):
        return _number(value) if value == value else ""
    if isinstance(value, list | tuple):
        numbers = [each.item() if isinstance(each, np.generic) else each for each in value]
        if all(isinstance(each, int | float) for each in numbers):
            return f"[{', '.join(map(_number, numbers))}]" if numbers else ""
    if not strict:
        return reprlib.repr(value)
    problem = f"{reprlib.repr(value)} is not a number, a list of numbers or a string"
    if isinstance(value, list | tuple) and all(type(each) is str for each in value):
        raise option_error(problem, ". For tags, pass ", Option("label", "tags"))
    raise ValueError(problem)


def _number(value: float) -> str:
    return repr(float(value) if isinstance(value, float) else int(value))
