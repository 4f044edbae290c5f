"""How each row of a table is read: where its label lies, and what collects it.

The layout is settled from the first rows, so that the rest can be read in one pass, and mostly in
bulk. `label_columns` finds the columns and `label_kinds` the kind. Some signs of a wrong guess show
only in all rows together, such as a column that counts them. `LabelLayout.doubt` looks for those
afterwards, and only in what was guessed: what the user has said is not doubted.
"""

import re
from typing import Any

from dataloader.core.messages import Message, Option
from dataloader.index import doubts
from dataloader.index.box_header import find_box_columns
from dataloader.index.boxes import BoxRows
from dataloader.index.dialect import Dialect, find_dialect, read_head
from dataloader.index.fields import Delimited, Spaced
from dataloader.index.files import ImageFinder
from dataloader.index.first_rows import (
    ROW_NUMBER_NAME,
    SplitLines,
    column,
    mostly,
    usual_width,
)
from dataloader.index.label_columns import LABEL_NAME, TableColumns
from dataloader.index.label_kinds import collector_for, guess_kind
from dataloader.index.labels import Classes, FolderClasses, Missing, Numbers, Texts
from dataloader.index.reading import FORMS, AskedLabel, Reading, parse_label
from dataloader.index.tags import Tags
from dataloader.index.text import Text

_GUESSING = ("auto", "int", "float")  # These kinds leave it open which columns are the label.
_CAPTION_NAME = re.compile(r"(?i)captions?|text|prompt|sentence|transcript(ion)?")


def find_layout(text: Text, images: ImageFinder, how: Reading) -> "LabelLayout":
    head = read_head(text, images)
    found = find_dialect(text, images, head, how)
    try:
        return LabelLayout(text.file, found, how)
    except ValueError as error:
        rows = ((number, line) for number, line in head.lines if number >= found.start)
        number, line = next(rows, head.lines[0])
        raise text.error(number, error, line) from None


class LabelLayout:
    """This says how each row is read. It raises ValueError if the first rows leave that unclear."""

    kind: str
    columns: list[int]  # These hold the label.
    labels: Texts | Classes | Tags | Numbers | BoxRows
    min_fields: int
    max_fields: int

    def __init__(self, file: str, found: Dialect, how: Reading) -> None:
        asked = parse_label(how.label)
        table = TableColumns(file, found, asked.kind)
        self._table = table
        self._columns_are_guessed = asked.kind in _GUESSING and not asked.columns
        self._kind_is_guessed = asked.kind == "auto"
        if asked.kind == "boxes":
            self._lay_out_boxes(asked, how)
        elif asked == AskedLabel(columns=[], kind="class") and table.width == 1:
            self._lay_out_folders(how)
        else:
            self._lay_out_labels(asked, how, found.rows)
        self.missing = how.missing
        self.start = found.start
        self.header = found.header
        self.splitter = table.splitter
        self.names = table.names
        hashes = (value[:1] == "#" for value in column(table.rows, 0))
        self.rows_start_with_hash = len(table.rows) > 2 and mostly(hashes)
        self.is_plain = self._is_plain()
        self.suits_bulk = self._suits_bulk()

    def _lay_out_labels(self, asked: AskedLabel, how: Reading, rows: SplitLines) -> None:
        table = self._table
        self.columns = table.choose(asked)
        if self._columns_are_guessed:
            table.refuse_unlikely(self.columns)

        up_to_path = table.splitter.path + 1
        self.min_fields = min(table.width, usual_width(rows))
        self.max_fields = table.width
        if asked.kind == "none":
            self.min_fields = up_to_path
            self.max_fields = 1 << 20
        elif not self.columns:
            self.min_fields = max(self.min_fields, up_to_path)

        values = _label_fields(rows, self.columns, how.missing)
        self.kind = self._kind_of(values, asked, how)
        self.labels = collector_for(
            self.kind, values, how, has_columns=bool(self.columns), is_mxnet=table.is_mxnet
        )

    def _kind_of(self, values: SplitLines, asked: AskedLabel, how: Reading) -> str:
        if asked.kind != "auto" or len(self.columns) != 1:
            return asked.kind
        if how.classes is None and _CAPTION_NAME.fullmatch(self._label_name()):
            return "text"
        filled = [value for (value,) in values if value]
        delimiter = self._table.splitter.delimiter
        return guess_kind(filled, how.classes, delimiter, asked=bool(asked.columns))

    def _lay_out_folders(self, how: Reading) -> None:
        self.kind = "class"
        self.columns = [self._table.splitter.path]
        self.labels = FolderClasses(how.classes, how.missing, how.known)
        self.min_fields = self.max_fields = 1

    def _lay_out_boxes(self, asked: AskedLabel, how: Reading) -> None:
        if how.missing is not None:
            raise ValueError(
                "missing is not for boxes. A row without a box is an image without any"
            )
        table = self._table
        others = [at for at in range(table.width) if at != table.splitter.path]
        chosen = table.find(asked.columns[0]) if asked.columns else None
        found = find_box_columns(table.names, others, chosen, table.rows)
        form = str(how.label).rpartition(":")[2]
        if form in FORMS:
            found = found.in_form(form, table.names)
        self.kind = "boxes"
        self.columns = list(found.sides)
        of_class = None
        if found.label is not None:
            self.columns.append(found.label)
            of_class = self._box_classes(found.label, how)
        self.labels = BoxRows(found, of_class, how.classes)
        self.min_fields = max(self.columns) + 1
        self.max_fields = table.width

    def _box_classes(self, at: int, how: Reading) -> Classes | Numbers:
        values = list(filter(None, column(self._table.rows, at)))
        if guess_kind(values, how.classes, self._table.splitter.delimiter, asked=True) == "auto":
            return Numbers("int", length=None, classes=how.classes, missing=None)
        return Classes(how.classes, missing=None, known=how.known)

    def _is_plain(self) -> bool:
        """A plain list has a path, spaces or tabs, and one number on each line."""
        if not isinstance(self.labels, Numbers) or self.labels.length is not None:
            return False
        is_spaced = self.splitter in (Spaced(), Spaced(last_word=True))
        return is_spaced and self.columns == [1] and self.max_fields == 2

    def _suits_bulk(self) -> bool:
        if not self.columns or self.kind in ("tags", "boxes"):
            return False
        if isinstance(self.labels, FolderClasses):
            return False
        if isinstance(self.splitter, Delimited) or self.is_plain:
            return True
        return self.splitter.split_rest and isinstance(self.labels, Numbers)

    def doubt(self, targets: Any, unit: str) -> Message | None:
        """Once all rows are read, say what speaks against this reading."""
        found = self.labels.of_class if isinstance(self.labels, BoxRows) else self.labels
        if isinstance(found, Numbers):
            return self._counted_rows(targets) if self._columns_are_guessed else None
        if not isinstance(found, Classes | Tags):
            return None
        if isinstance(found, Classes) and self._kind_is_guessed:
            problem = doubts.other_than_classes(found, self._label_name(), unit)
            if problem is not None:
                return problem
        return doubts.second_spellings(found.first_lines, found.known, unit)

    def _counted_rows(self, targets: Any) -> Message | None:
        by_column = targets.reshape(len(targets), -1).T
        if len(by_column) != len(self.columns):
            return None
        is_alone = len(self.columns) == 1
        if is_alone and not self._kind_is_guessed:
            return None
        names = self._table.names_of(self.columns) or [""] * len(self.columns)
        for at, name, values in zip(self.columns, names, by_column, strict=False):
            if LABEL_NAME.fullmatch(name):
                continue
            if doubts.counts_the_rows(values, _least_counted(name, is_alone)):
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
        names = self._table.names_of(self.columns)
        return names[0] if names else ""


def _label_fields(rows: SplitLines, columns: list[int], missing: Missing) -> SplitLines:
    """Return the label's fields from each row that has them."""
    width = max(columns, default=0) + 1
    if missing is None:
        return [[row[at] for at in columns] for row in rows if len(row) >= width]
    padded = (row + [""] * (width - len(row)) for row in rows)
    values = ([row[at] for at in columns] for row in padded)
    # If every label so far is blank, only what stands for a blank can show their kind.
    return list(filter(any, values)) or [[str(missing)] * len(columns)]


def _least_counted(name: str, is_alone: bool) -> int | None:
    """Say how many rows show that a column counts them, or None for the usual number."""
    if name and ROW_NUMBER_NAME.fullmatch(name):
        return 3
    return None if is_alone else 10
