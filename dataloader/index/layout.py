"""Working out which columns hold the label, and of which kind it is."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dataloader.core.messages import Message, Option, Part, option_error
from dataloader.core.rows import Strings
from dataloader.index import dialect, doubts, labels
from dataloader.index.boxes import FORMS, BoxRows, find_box_columns
from dataloader.index.columns import Paths
from dataloader.index.dialect import Columns, Dialect, SplitLines, column, mostly, usual_width
from dataloader.index.fields import Spaced, try_split
from dataloader.index.files import ImageFinder, has_suffix
from dataloader.index.labels import Classes, Missing, Numbers, Texts, is_number, is_numeric
from dataloader.index.tags import Tags
from dataloader.index.text import Text

Label = str | int | Sequence[str | int] | None

_KINDS = (
    "auto",
    "int",
    "float",
    "vector",
    "class",
    "tags",
    "text",
    "image",
    "boxes",
    *FORMS,
    "none",
)
_GUESSING = ("auto", "int", "float")  # These kinds leave it open which columns are the label.
_LABEL_NAME = re.compile(r"(?i)(label|class|target|category)(e?s|[ _]?(id|name|index))?|标签|类别")
_CAPTION_NAME = re.compile(r"(?i)captions?|text|prompt|sentence|transcript(ion)?")
_DIGIT_GROUPS = re.compile(r"(?=.*,)[+-]?[1-9][0-9]{0,2}([,.][0-9]{3})+([,.][0-9]+)?")
_NUMBER_WITH_UNIT = re.compile(r"[-\u2212(]?[$€£¥]?[0-9][0-9.,]* ?[%€]?\)?")


class Reading(NamedTuple):
    """What the user has said about how to read the rows."""

    label: Label
    classes: list[str] | None = None
    header: bool | None = None
    missing: Missing = None
    known: Sequence[str] = ()  # These classes have their numbers from elsewhere. More may follow.


def parse_label(label: Label) -> tuple[Columns, str]:
    """Return the columns that the option names, and the kind that it asks for."""
    if label is None:
        return [], "none"
    if isinstance(label, str):
        name, _, kind = label.rpartition(":")
        if kind not in _KINDS:
            return [label], "auto"
        return [name] if name else [], "boxes" if kind in FORMS else kind
    columns = list(label) if isinstance(label, list | tuple) else [label]
    if not columns or any(type(name) not in (str, int) for name in columns):
        raise TypeError(f"label must be one of {_KINDS}, a column or a list of them, not {label!r}")
    return columns, "auto" if len(columns) == 1 else "vector"  # type: ignore[return-value]


def find_layout(text: Text, images: ImageFinder, how: Reading) -> "LabelLayout":
    head, comment = dialect.read_head(text, images)
    found = dialect.find_dialect(text, images, head, comment, how.header, *parse_label(how.label))
    try:
        return LabelLayout(text.file, found, how)
    except ValueError as error:
        number, line = next((row for row in head if row[0] >= found.start), head[0])
        raise text.error(number, error, line) from None


class LabelLayout:
    """This says how each row is read. It raises ValueError if the first rows leave that unclear."""

    labels: Texts | Classes | Tags | Numbers | BoxRows

    def __init__(self, file: str, found: Dialect, how: Reading) -> None:
        (asked, kind) = parse_label(how.label)
        classes = how.classes
        missing = how.missing
        self.missing = missing
        self._is_guessed = kind in _GUESSING and not asked
        self.splitter, self.start, self.header, rows, names = found
        # The row of an image without boxes may end after its path.
        full_rows = [row for row in rows if len(row) > 4] if kind == "boxes" else []
        self._width = max(usual_width(full_rows or rows), self.splitter.path + 1)
        self.names = self._column_names() if names is None else names
        self._kind_is_guessed = kind == "auto"
        self._known = how.known
        self._rows = [row for row in rows if len(row) == self._width]
        if self.splitter.delimiter and self.names:  # A named column may fill up only later.
            self._width = len(self.names)
            self._rows = [row for row in rows if len(row) <= self._width]
        path_is_last = self.splitter.path == self._width - 1 >= 2
        self._mxnet = dialect.is_mxnet(file, self._rows) and path_is_last and not self.names
        hashes = (value[:1] == "#" for value in column(self._rows, 0))
        self.rows_start_with_hash = len(self._rows) > 2 and mostly(hashes)

        self.is_plain = self.suits_bulk = False
        if kind == "boxes":
            self._lay_out_boxes(asked, classes, form=str(how.label).rpartition(":")[2])
            return
        self.columns = self._label_columns(asked, kind)
        if self._is_guessed:
            self._refuse_bookkeeping()
            self._refuse_sizes_and_boxes()
        self.min_fields = min(self._width, usual_width(rows))
        self.max_fields = self._width
        if kind == "none":
            self.min_fields = self.splitter.path + 1
            self.max_fields = 1 << 20
        elif not self.columns:
            self.min_fields = max(self.min_fields, self.splitter.path + 1)
        last = max(self.columns, default=0)
        if missing is not None:
            rows = [row + [""] * (last + 1 - len(row)) for row in rows]
        values = [[row[c] for c in self.columns] for row in rows if len(row) > last]
        if missing is not None:
            values = list(filter(any, values)) or [[str(missing)] * len(self.columns)]
        if kind == "auto" and len(self.columns) == 1:
            filled = [value for (value,) in values if value]
            is_caption = classes is None and _CAPTION_NAME.fullmatch(self._label_name())
            kind = "text" if is_caption else self._guess_kind(filled, classes, bool(asked))
        self.labels = self._collector(values, kind, classes)
        self.kind = kind

        # A plain list has a path, spaces or tabs, and one number on each line.
        if isinstance(self.labels, Numbers) and self.labels.length is None:
            spaced = self.splitter in (Spaced(), Spaced(last_word=True))
            self.is_plain = spaced and self.columns == [1] and self.max_fields == 2
        is_split = isinstance(self.splitter, Spaced) and self.splitter.split_rest
        self.suits_bulk = bool(self.columns and kind != "tags") and bool(
            self.splitter.delimiter or self.is_plain or (is_split and type(self.labels) is Numbers)
        )

    def _lay_out_boxes(self, asked: Columns, classes: list[str] | None, form: str) -> None:
        if self.missing is not None:
            raise ValueError(
                "missing is not for boxes. A row without a box is an image without any"
            )
        others = [at for at in range(self._width) if at != self.splitter.path]
        chosen = self._find_column(asked[0]) if asked else None
        found = find_box_columns(self.names, others, chosen, self._rows)
        if form in FORMS:
            found = found.in_form(form, self.names)
        of_class: Classes | Numbers | None = None
        if found.label is not None:
            values = list(filter(None, column(self._rows, found.label)))
            is_named = self._guess_kind(values, classes, asked=True) != "auto"
            if is_named:
                of_class = Classes(classes, None, self._known)
            else:
                of_class = Numbers("int", None, classes, None)
        self.labels = BoxRows(found, of_class, classes)
        self.kind = "boxes"
        self.columns = [*found.sides, *([] if found.label is None else [found.label])]
        self.min_fields = max(self.columns) + 1
        self.max_fields = self._width

    def doubt(self, targets: Any, unit: str) -> Message | None:
        """Once all rows are read, say what speaks against this reading."""
        found = self.labels.of_class if isinstance(self.labels, BoxRows) else self.labels
        if isinstance(found, Numbers):
            return self._counted_rows(targets) if self._is_guessed else None
        if not isinstance(found, Classes | Tags):
            return None
        if isinstance(found, Classes) and self._kind_is_guessed:
            names = found.first_lines
            own = self._label_name()
            if doubts.are_captions(names, len(found)):
                return Message(
                    f"{len(found):,} rows have {len(names):,} different labels. For captions or "
                    "other text, pass ",
                    labels.column_as(own, "text"),
                    ". If they are classes, pass ",
                    labels.column_as(own, "class"),
                    ". For several tags in a cell, pass ",
                    labels.column_as(own, "tags"),
                )
            name = doubts.combination(names, own)
            if name:
                return Message(
                    f"{name!r} ({unit} {names[name]}) seems to be several tags. For a vector of "
                    "tags, pass ",
                    labels.column_as(own, "tags"),
                    ". To have a class for each combination, pass ",
                    labels.column_as(own, "class"),
                )
        return doubts.second_spellings(found.first_lines, found.known, unit)

    def _counted_rows(self, targets: Any) -> Message | None:
        columns = targets.reshape(len(targets), -1).T
        if len(columns) != len(self.columns):
            return None
        names = self._label_names() or [""] * len(columns)
        for at, name, values in zip(self.columns, names, columns, strict=False):
            is_alone = len(columns) == 1
            if _LABEL_NAME.fullmatch(name) or (is_alone and not self._kind_is_guessed):
                continue
            is_named_so = name and dialect.ROW_NUMBER_NAME.fullmatch(name)
            least = 3 if is_named_so else None if is_alone else 10
            if doubts.counts_the_rows(values, least):
                others = [other for other in self.columns if other != at]
                rest = others[0] if len(others) == 1 else others or None
                return Message(
                    f"column {name or at!r} counts up from {values[0]:g}, as row numbers do. To "
                    "leave it out, pass ",
                    Option("label", rest),
                    ". To keep it, pass ",
                    Option("label", at if is_alone else self.columns),
                )
        return None

    def _label_name(self) -> str:
        return next(iter(self._label_names()), "")

    def _label_names(self) -> list[str]:
        """Between spaces, a title such as "Training split" may have passed for the header."""
        first = self.names[self.splitter.path] if self.names else ""
        if first and not self.splitter.delimiter and not dialect.PATH_NAME.fullmatch(first):
            return []
        return [self.names[at] for at in self.columns if at < len(self.names)]

    def _refuse_bookkeeping(self) -> None:
        names = self._label_names()
        extra = doubts.bookkeeping_columns(names)
        if extra:
            rest = self._as_option([name for name in names if name not in extra])
            example: list[Part] = [Option("label", rest)]
            if not rest:
                example = [Option("label", extra[0]), ", or pass ", Option("label", None)]
            if not self.splitter.delimiter and not self.names[self.splitter.path]:
                example.append(f". If {self.header!r} is a title, begin it with #")
            raise option_error(
                f"the column {extra[0]!r} does not look like a label. Name the columns that are, "
                "as in ",
                *example,
            )

    def _refuse_sizes_and_boxes(self) -> None:
        taken = self._label_names()
        sizes = doubts.size_columns(taken)
        if sizes:
            rest = self._as_option([name for name in taken if name not in sizes])
            raise option_error(
                f"the columns {sizes} may be the image's size. To leave them out, pass ",
                Option("label", rest),
                ". To keep them, pass ",
                Option("label", taken),
            )
        boxes = doubts.box_columns(self.names)
        # A label that is one box and nothing else is a vector to regress on.
        if boxes and boxes != taken:
            rest = self._as_option([name for name in taken if name not in boxes])
            raise option_error(
                f"the columns {boxes} describe a box. For detection, pass ",
                Option("label", "boxes"),
                ". To have a sample for each row, name the columns of its label, as in ",
                Option("label", rest),
            )

    def _as_option(self, names: list[str]) -> Label:
        if len(names) != 1:
            return names or None
        return f"{names[0]}:auto" if names[0] in _KINDS else names[0]

    def _column_names(self) -> list[str]:
        if self.header is None:
            return []
        delimited = self.splitter.delimiter
        names = try_split(self.splitter if delimited else Spaced(split_rest=True), self.header)
        if len(names) == self._width - 1 > 1 and self.splitter.path == 0:
            return ["", *names]  # CelebA has no name for its paths.
        fits = len(names) >= self._width if delimited else len(names) == self._width
        return names if fits else []

    def _label_columns(self, asked: Columns, kind: str) -> list[int]:
        if asked or kind == "none":
            columns = [self._find_column(name) for name in asked]
            if self.splitter.path in columns and kind not in ("text", "image"):
                raise option_error(Option("label", asked[0]), " names the column of the paths")
            return columns
        columns = self._guess_columns(kind)
        if columns or kind == "auto":
            return columns
        if kind in ("tags", "text"):
            return [self._width]  # Every cell so far is empty.
        raise option_error(Option("label", kind), " needs a label on each line, and there is none")

    def _find_column(self, name: str | int) -> int:
        if name in self.names:
            return self.names.index(str(name))
        folded = [other.casefold() for other in self.names]
        if isinstance(name, str) and name.casefold() in folded:
            return folded.index(name.casefold())
        if str(name).isdecimal() and int(name) < self._width:
            return int(name)
        raise option_error(
            Option("label", name),
            f" is neither a kind of label ({', '.join(_KINDS)}) nor one of the columns "
            f"{self.names or list(range(self._width))}",
        )

    def _guess_columns(self, kind: str) -> list[int]:
        path = self.splitter.path
        names = self.names
        rows = self._rows
        used = (c for c in range(self._width) if (names and names[c]) or any(column(rows, c)))
        others = [c for c in used if c != path]
        if kind == "image":
            others = [c for c in others if mostly(map(has_suffix, column(rows, c)))] or others
            masks = [c for c in (path, *others) if names and dialect.LABEL_LIKE.search(names[c])]
            if len(others) == 1 and masks == [path]:  # The masks were taken for the images.
                self.splitter = replace(self.splitter, path=others[0])
                return masks
        if others and others[0] < path and self._holds_row_numbers(others[0], len(others) == 1):
            others.pop(0)
        if len(others) <= 1:
            return others
        for pattern in (kind, _LABEL_NAME):
            known = [c for c in others if names and re.fullmatch(pattern, names[c])]
            if len(known) == 1:
                return known
        is_text = kind in ("tags", "text")
        if is_text and not names and path == 0 and self.splitter.delimiter in (",", ";"):
            self._width = 2  # The text itself holds the delimiter.
            return [1]
        # Columns of numbers on one side of the path are a vector, unless the first holds ids.
        filled = ([value for value in column(rows, c) if value] for c in others)
        numeric = all(not values or mostly(map(is_number, values)) for values in filled)
        first = column(rows, others[0])
        like_ids = all(map(labels.INTEGER.fullmatch, first)) and len(set(first)) == len(first)
        all_before = others[-1] < path and (self._mxnet or names or not like_ids)
        one_side = others[0] > path or all_before
        if kind == "vector" or (numeric and one_side and kind in ("auto", "int", "float")):
            return others
        choices = {c: names[c] if names else c for c in others}
        example = choices[next((c for c in others if c > path), others[-1])]
        if kind != "auto" or example in _KINDS:
            example = f"{example}:{kind}"
        raise option_error(
            f"any of the columns {list(choices.values())} may be the label. Name it, as in ",
            Option("label", example),
        )

    def _holds_row_numbers(self, at: int, alone: bool) -> bool:
        """`alone` means that no other column could be the label."""
        values = column(self._rows, at)
        if self.names:
            repeats = alone and self.names[at] and len(set(values)) < len(values)
            return dialect.ROW_NUMBER_NAME.fullmatch(self.names[at]) is not None and not repeats
        counts_up = dialect.counts_up(values)
        if alone and counts_up and len(values) >= 10:
            raise option_error(
                f"column {at} may be the labels or row numbers. Pass ",
                Option("label", at),
                " or ",
                Option("label", None),
            )
        if self._mxnet or alone:
            return self._mxnet
        return counts_up and (len(values) > 2 or self.splitter.path < self._width - 1)

    def _guess_kind(self, values: list[str], classes: list[str] | None, asked: bool) -> str:
        if mostly(map(has_suffix, values)):
            if asked:
                return "image"
            raise option_error(
                "the label names an image. For masks, pass ", Option("label", "image")
            )
        if classes is not None and (all(map(is_number, classes)) or set(values) & set(classes)):
            return "class"
        if not mostly(map(is_numeric, values)):
            if mostly(map(_NUMBER_WITH_UNIT.fullmatch, values)):
                raise option_error(
                    "write the labels as plain numbers, or pass ", Option("label", "class")
                )
            return "class"
        grouped = list(filter(_DIGIT_GROUPS.fullmatch, values))
        if mostly(value in grouped for value in values if not is_number(value)):
            raise option_error(
                f"{grouped[0]!r} may be one number or several. Write it without digit groups, or "
                "pass ",
                Option("label", "float"),
                " for a decimal comma, or ",
                Option("label", "vector"),
            )
        commas = list(filter(labels.DECIMAL_COMMA.fullmatch, values))
        one_hot = self.splitter.delimiter != ";" and set("".join(commas)) <= set("01,")
        if len(commas) > len(values) / 2 and not one_hot:
            raise option_error(
                f"{commas[0]!r} may be one number or two. Pass ",
                Option("label", "float"),
                " or ",
                Option("label", "vector"),
            )
        return "auto"

    def _collector(
        self, values: SplitLines, kind: str, classes: list[str] | None
    ) -> Texts | Classes | Tags | Numbers:
        missing = self.missing
        if kind == "text" and isinstance(missing, str | None):
            return Texts(Strings(), missing or "")
        if missing is not None and (not self.columns or kind in ("tags", "text", "image")):
            raise option_error(Option("missing", missing), " cannot stand for this kind of label")
        if not self.columns:
            return Texts(None)
        if kind == "image":
            return Texts(Paths())
        if kind == "tags":
            return Tags(classes, self._known)
        if kind == "class":
            return Classes(classes, missing, self._known)
        if isinstance(missing, str) or (kind == "int" and isinstance(missing, float)):
            what = "integers" if kind == "int" else "numbers"
            raise option_error(
                f"the labels are {what}, and ", Option("missing", missing), " is not"
            )
        vectors = [labels.split_numbers(value, kind == "float") for value in values]
        length = 1 if mostly(len(vector) == 1 for vector in vectors) else usual_width(vectors)
        if length > 1 or kind == "vector":
            return Numbers(kind, length, None, missing)
        return Numbers(kind, None, classes, missing, self._mxnet and kind == "auto")
