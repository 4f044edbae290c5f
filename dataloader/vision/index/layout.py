"""Which of a file's columns hold the label, and of which kind it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataloader.vision.columns import Paths, Strings
from dataloader.vision.index import labels
from dataloader.vision.index.fields import Delimited, Spaced, Splitter, try_split
from dataloader.vision.index.labels import INTEGER, KINDS, Collector, is_number, is_numeric
from dataloader.vision.index.naming import is_mxnet
from dataloader.vision.index.places import Places, has_suffix
from dataloader.vision.index.shape import Shape, find_shape, in_words
from dataloader.vision.index.survey import counts_up, mostly, usual_width
from dataloader.vision.index.text import Line, bad_line
from dataloader.vision.index.titles import LABEL_LIKE, ROW_NAMES, commented_header

Label = str | int | Sequence[str | int] | None

_LABEL_NAMES = re.compile(r"(?i)(label|class|target|category)(e?s|[ _]?(id|name|index))?|标签|类别")


@dataclass(frozen=True)
class Layout:
    splitter: Splitter
    start: int  # lines before this one are titles
    header: str | None
    width: int
    most: int  # fields that a row may have, if the header names columns that are often empty
    columns: tuple[int, ...]  # the label's
    kind: str  # "number", "class", "text", "image" or "none"
    collector: Collector
    hashes: bool  # whether it is usual for a row to start with #


class _Unclear(ValueError):
    pass


def parse_label(label: Label) -> tuple[list[str | int], str]:
    """The columns that the option names, and the kind that it asks for."""
    if label is None:
        return [], "none"
    if isinstance(label, str):
        column, _, kind = label.rpartition(":")
        return ([column] if column else [], kind) if kind in KINDS else ([label], "auto")
    columns = list(label) if isinstance(label, list | tuple) else [label]
    if not columns or any(type(column) not in (str, int) for column in columns):
        raise TypeError(f"label must be one of {KINDS}, a column or a list of them, not {label!r}")
    return columns, "auto" if len(columns) == 1 else "vector"  # type: ignore[return-value]


def find_layout(
    file: str,
    head: list[Line],
    above: str,
    places: Places,
    label: Label,
    classes: list[str] | None,
    header: bool | None,
) -> Layout:
    """`above` is the comment before the head, if there is one."""
    asked, kind = parse_label(label)
    shape = find_shape(file, head, places, header, asked, kind)
    more_than_masks = kind == "image" and not any(has_suffix(row[-1]) for row in shape.rows)
    if asked or more_than_masks or kind not in ("class", "text", "image"):
        shape = in_words(shape, head, numbered=bool(asked) and kind != "text")
    if shape.header is None and header is None:
        shape = replace(shape, header=commented_header(above, shape.splitter, shape.rows))
    try:
        return _Table(file, shape).layout(asked, kind, classes)
    except _Unclear as error:
        number, line = next((row for row in head if row[0] >= shape.start), head[0])
        raise bad_line(file, number, error, line) from None


class _Table:
    def __init__(self, file: str, shape: Shape) -> None:
        self.shape, self.splitter = shape, shape.splitter
        self.width = max(usual_width(shape.rows), self.splitter.path + 1)
        self.names = self._names()
        self.most = max(self.width, len(self.names))
        self.rows = [row for row in shape.rows if len(row) == self.width]
        if isinstance(self.splitter, Delimited) and self.names:  # a column may fill up only later
            self.width = self.most
            padded = (row + [""] * (self.width - len(row)) for row in shape.rows)
            self.rows = [row for row in padded if len(row) == self.width]
        path_last = self.splitter.path == self.width - 1 >= 2
        self.mxnet = is_mxnet(file, self.rows) and path_last and not self.names

    def layout(self, asked: list[str | int], kind: str, classes: list[str] | None) -> Layout:
        columns = [self._find(column) for column in asked]
        if not asked and kind != "none":
            columns = self._choose(kind)
        if not columns and kind == "text":
            columns = [self.width]  # so far, every text is empty
        if self.splitter.path in columns and kind not in ("text", "image"):
            raise _Unclear(f"label={asked[0]!r} names the column of the paths")
        values = [
            [row[c] for c in columns]
            for row in self.shape.rows
            if len(row) > max(columns, default=0)
        ]
        least = min(self.width, usual_width(self.shape.rows))
        if kind == "none":
            least, self.most = self.splitter.path + 1, 1 << 20
        elif not columns and kind != "auto":
            raise _Unclear(f"label={kind!r} needs a label on each line, and there is none")
        elif kind == "auto" and len(columns) == 1:
            kind = self._kind([value for (value,) in values], classes, named=bool(asked))
        collector: Collector
        if not columns:
            collector, kind, least = Collector(), "none", max(least, self.splitter.path + 1)
        elif kind == "class":
            collector = labels.Classes(classes)
        elif kind in ("text", "image"):
            collector = labels.Texts(Strings() if kind == "text" else Paths())
        else:
            collector, kind = self._numbers(values, kind, classes), "number"
        hashes = mostly(row[0][:1] == "#" for row in self.rows) and len(self.rows) > 2
        where = self.splitter, self.shape.start, self.shape.header, least, self.most
        return Layout(*where, tuple(columns), kind, collector, hashes)

    def _names(self) -> list[str]:
        if (header := self.shape.header) is None:
            return []
        if isinstance(self.splitter, Delimited):
            names = try_split(self.splitter, header)
            fits = len(names) >= self.width
        else:
            names = Spaced(0, words=True).split(header)
            fits = len(names) == self.width
        if len(names) == self.width - 1 > 1 and self.splitter.path == 0:
            return ["", *names]  # CelebA has no name for its paths
        return names if fits else []

    def _find(self, column: str | int) -> int:
        folded = [name.casefold() for name in self.names]
        if isinstance(column, str) and column.casefold() in folded:
            return (
                self.names.index(column)
                if column in self.names
                else folded.index(column.casefold())
            )
        if str(column).isdecimal() and int(column) < self.most:
            return int(column)
        raise _Unclear(
            f"label={column!r} is neither a kind of label ({', '.join(KINDS)}) nor one of the "
            f"columns {self.names or list(range(self.width))}"
        )

    def _choose(self, kind: str) -> list[int]:
        path, names = self.splitter.path, self.names
        used = (c for c in range(self.width) if (names and names[c]) or any(self._values(c)))
        others = [c for c in used if c != path]
        if kind == "image":
            others = [c for c in others if self._names_images(c)] or others
            masks = [c for c in (path, *others) if names and LABEL_LIKE.search(names[c])]
            if len(others) == 1 and masks == [path]:
                self.splitter = replace(self.splitter, path=others[0])
                return masks
        if others and others[0] < path and self._numbers_rows(others[0], alone=len(others) == 1):
            others.pop(0)
        if len(others) <= 1:
            return others
        for pattern in (kind, _LABEL_NAMES):
            if len(known := [c for c in others if names and re.fullmatch(pattern, names[c])]) == 1:
                return known
        if kind in ("text", "class") and not names and path == 0:
            self.width, self.most = 2, 2
            if (
                kind == "text"
                and isinstance(self.splitter, Delimited)
                and self.splitter.delimiter != "\t"
            ):
                return [1]  # the text itself holds the delimiter
        numeric = all(mostly(is_number(row[c]) for row in self.rows) for c in others)
        one_side = others[0] > path or (
            others[-1] < path and (self.mxnet or names or not self._distinct(others[0]))
        )
        if kind == "vector" or (numeric and one_side and kind in ("auto", "int", "float")):
            return others
        choices = [names[c] if names else c for c in others]
        example = next(
            (name for c, name in zip(others, choices, strict=True) if c > path), choices[-1]
        )
        if kind != "auto" or example in KINDS:
            example = f"{example}:{kind}"
        raise _Unclear(
            f"any of the columns {choices} may be the label. Name it, as in label={example!r}"
        )

    def _values(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def _names_images(self, column: int) -> bool:
        return mostly(map(has_suffix, self._values(column)))

    def _distinct(self, column: int) -> bool:
        values = self._values(column)
        return all(map(INTEGER.fullmatch, values)) and len(set(values)) == len(values)

    def _numbers_rows(self, column: int, alone: bool) -> bool:
        values = self._values(column)
        if self.names:
            repeats = alone and self.names[column] and len(set(values)) < len(values)
            return ROW_NAMES.fullmatch(self.names[column]) is not None and not repeats
        counts = counts_up(values)
        if alone and counts and len(values) >= 10:
            raise _Unclear(
                f"column {column} may be the labels or row numbers. Pass label={column} or "
                "label=None"
            )
        if self.mxnet or alone:
            return self.mxnet
        return counts and (len(values) > 2 or self.splitter.path < self.width - 1)

    def _kind(self, values: list[str], classes: list[str] | None, named: bool) -> str:
        values = [value for value in values if value]
        if mostly(map(has_suffix, values)):
            if named:
                return "image"
            raise _Unclear("the label names an image. For masks, pass label='image'")
        if classes is not None and (all(map(is_number, classes)) or set(values) & set(classes)):
            return "class"
        if not mostly(map(is_numeric, values)):
            if mostly(labels.ADORNED.fullmatch(value) is not None for value in values):
                raise _Unclear("write the labels as plain numbers, or pass label='class'")
            return "class"
        grouped = [value for value in values if labels.GROUPED.fullmatch(value)]
        if mostly(v in grouped for v in values if not is_number(v)):
            raise _Unclear(
                f"{grouped[0]!r} may be one number or several. Write it without digit groups, or "
                "pass label='float' for a decimal comma, or label='vector'"
            )
        commas = [value for value in values if labels.has_decimal_comma(value)]
        semicolons = isinstance(self.splitter, Delimited) and self.splitter.delimiter == ";"
        if len(commas) > len(values) / 2 and (semicolons or set("".join(commas)) - set("01,")):
            raise _Unclear(
                f"{commas[0]!r} may be one number or two. Pass label='float' or label='vector'"
            )
        return "auto"

    def _numbers(self, values: list[list[str]], kind: str, classes: Any) -> Collector:
        def count(value: list[str]) -> list[str]:
            single = len(value) > 1 or (kind == "float" and labels.has_decimal_comma(value[0]))
            return value if single else labels.parts(value[0])

        length = usual_width([count(value) for value in values])
        if sum(len(count(value)) == 1 for value in values) * 2 >= len(values):
            length = 1
        scalar = length == 1 and kind != "vector"
        collector = labels.Numbers(kind, None if scalar else length, classes if scalar else None)
        collector.whole = self.mxnet and kind == "auto" and scalar
        return collector
