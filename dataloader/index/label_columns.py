"""Finding the columns of a table that hold the label.

A wrong column gives no error: the model trains, on row numbers or on the fold. So a column is
taken only if it is the one that is left, if its name says so, or if it is one of several columns of
numbers that form a vector. In any other case a ValueError says which option would settle it.
"""

import re
from dataclasses import replace

from dataloader.core.messages import Option, Part, option_error
from dataloader.index import doubts, labels
from dataloader.index.dialect import Dialect
from dataloader.index.fields import Spaced, try_split
from dataloader.index.files import has_suffix
from dataloader.index.first_rows import (
    LABEL_LIKE,
    PATH_NAME,
    ROW_NUMBER_NAME,
    column,
    counts_up,
    is_mxnet,
    mostly,
    usual_width,
)
from dataloader.index.labels import is_number
from dataloader.index.reading import KINDS, AskedLabel, Label

LABEL_NAME = re.compile(r"(?i)(label|class|target|category)(e?s|[ _]?(id|name|index))?|标签|类别")


class TableColumns:
    """The columns, as the first rows show them. `choose` may correct `splitter` and `width`."""

    def __init__(self, file: str, found: Dialect, kind: str) -> None:
        self.splitter = found.splitter
        self.header = found.header
        # The row of an image without boxes may end after its path.
        full_rows = [row for row in found.rows if len(row) > 4] if kind == "boxes" else []
        self.width = max(usual_width(full_rows or found.rows), self.splitter.path + 1)
        self.names = self._column_names() if found.names is None else found.names
        if self.splitter.delimiter and self.names:  # A named column may fill up only later.
            self.width = len(self.names)
            self.rows = [row for row in found.rows if len(row) <= self.width]
        else:
            self.rows = [row for row in found.rows if len(row) == self.width]
        path_is_last = self.splitter.path == self.width - 1 >= 2
        self.is_mxnet = is_mxnet(file, self.rows) and path_is_last and not self.names

    def choose(self, asked: AskedLabel) -> list[int]:
        """Return the columns of the label."""
        kind = asked.kind
        if asked.columns or kind == "none":
            columns = [self.find(name) for name in asked.columns]
            if self.splitter.path in columns and kind not in ("text", "image"):
                raise option_error(
                    Option("label", asked.columns[0]), " names the column of the paths"
                )
            return columns
        columns = self._guess(kind)
        if columns or kind == "auto":
            return columns
        if kind in ("tags", "text"):
            return [self.width]  # Every cell so far is empty.
        raise option_error(Option("label", kind), " needs a label on each line, and there is none")

    def find(self, name: str | int) -> int:
        if name in self.names:
            return self.names.index(str(name))
        folded = [other.casefold() for other in self.names]
        if isinstance(name, str) and name.casefold() in folded:
            return folded.index(name.casefold())
        if str(name).isdecimal() and int(name) < self.width:
            return int(name)
        raise option_error(
            Option("label", name),
            f" is neither a kind of label ({', '.join(KINDS)}) nor one of the columns "
            f"{self.names or list(range(self.width))}",
        )

    def names_of(self, columns: list[int]) -> list[str]:
        """Between spaces, a title such as "Training split" may have passed for the header."""
        first = self.names[self.splitter.path] if self.names else ""
        if first and not self.splitter.delimiter and not PATH_NAME.fullmatch(first):
            return []
        return [self.names[at] for at in columns if at < len(self.names)]

    def refuse_unlikely(self, columns: list[int]) -> None:
        """Refuse guessed columns whose names say that they are something else than a label."""
        names = self.names_of(columns)
        self._refuse_bookkeeping(names)
        self._refuse_sizes_and_boxes(names)

    def _column_names(self) -> list[str]:
        if self.header is None:
            return []
        delimited = self.splitter.delimiter
        names = try_split(self.splitter if delimited else Spaced(split_rest=True), self.header)
        if len(names) == self.width - 1 > 1 and self.splitter.path == 0:
            return ["", *names]  # CelebA has no name for its paths.
        fits = len(names) >= self.width if delimited else len(names) == self.width
        return names if fits else []

    def _guess(self, kind: str) -> list[int]:
        path = self.splitter.path
        others = [at for at in range(self.width) if self._is_used(at) and at != path]
        if kind == "image":
            others = [
                at for at in others if mostly(map(has_suffix, column(self.rows, at)))
            ] or others
            if self._masks_passed_for_images(others):
                self.splitter = replace(self.splitter, path=others[0])
                return [path]
        if others and others[0] < path and self._holds_row_numbers(others[0], len(others) == 1):
            others.pop(0)
        return others if len(others) <= 1 else self._guess_among(others, kind)

    def _is_used(self, at: int) -> bool:
        return bool(self.names and self.names[at]) or any(column(self.rows, at))

    def _masks_passed_for_images(self, others: list[int]) -> bool:
        if not self.names:
            return False
        path = self.splitter.path
        masks = [at for at in (path, *others) if LABEL_LIKE.search(self.names[at])]
        return len(others) == 1 and masks == [path]

    def _guess_among(self, others: list[int], kind: str) -> list[int]:
        for pattern in (kind, LABEL_NAME):
            named = [at for at in others if self.names and re.fullmatch(pattern, self.names[at])]
            if len(named) == 1:
                return named
        is_bare_csv = not self.names and self.splitter.delimiter in (",", ";")
        if kind in ("tags", "text") and is_bare_csv and self.splitter.path == 0:
            self.width = 2  # The text itself holds the delimiter.
            return [1]
        if kind == "vector" or (kind in ("auto", "int", "float") and self._form_a_vector(others)):
            return others
        raise self._ambiguity(others, kind)

    def _form_a_vector(self, others: list[int]) -> bool:
        """Columns of numbers on one side of the path are a vector, unless the first holds ids."""
        for at in others:
            values = list(filter(None, column(self.rows, at)))
            if values and not mostly(map(is_number, values)):
                return False
        if others[0] > self.splitter.path:
            return True
        if others[-1] > self.splitter.path:
            return False
        first = column(self.rows, others[0])
        like_ids = all(map(labels.INTEGER.fullmatch, first)) and len(set(first)) == len(first)
        return self.is_mxnet or bool(self.names) or not like_ids

    def _ambiguity(self, others: list[int], kind: str) -> ValueError:
        choices = {at: self.names[at] if self.names else at for at in others}
        after_path = (at for at in others if at > self.splitter.path)
        example = choices[next(after_path, others[-1])]
        if kind != "auto" or example in KINDS:
            example = f"{example}:{kind}"
        return option_error(
            f"any of the columns {list(choices.values())} may be the label. Name it, as in ",
            Option("label", example),
        )

    def _holds_row_numbers(self, at: int, alone: bool) -> bool:
        """`alone` means that no other column could be the label."""
        values = column(self.rows, at)
        if self.names:
            repeats = alone and self.names[at] and len(set(values)) < len(values)
            return ROW_NUMBER_NAME.fullmatch(self.names[at]) is not None and not repeats
        is_count = counts_up(values)
        if alone and is_count and len(values) >= 10:
            raise option_error(
                f"column {at} may be the labels or row numbers. Pass ",
                Option("label", at),
                " or ",
                Option("label", None),
            )
        if self.is_mxnet or alone:
            return self.is_mxnet
        return is_count and (len(values) > 2 or self.splitter.path < self.width - 1)

    def _refuse_bookkeeping(self, names: list[str]) -> None:
        extra = doubts.bookkeeping_columns(names)
        if extra:
            rest = _as_label([name for name in names if name not in extra])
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

    def _refuse_sizes_and_boxes(self, taken: list[str]) -> None:
        sizes = doubts.size_columns(taken)
        if sizes:
            rest = _as_label([name for name in taken if name not in sizes])
            raise option_error(
                f"the columns {sizes} may be the image's size. To leave them out, pass ",
                Option("label", rest),
                ". To keep them, pass ",
                Option("label", taken),
            )
        boxes = doubts.box_columns(self.names)
        # A label that is one box and nothing else is a vector to regress on.
        if boxes and boxes != taken:
            rest = _as_label([name for name in taken if name not in boxes])
            raise option_error(
                f"the columns {boxes} describe a box. For detection, pass ",
                Option("label", "boxes"),
                ". To have a sample for each row, name the columns of its label, as in ",
                Option("label", rest),
            )


def _as_label(names: list[str]) -> Label:
    if len(names) != 1:
        return names or None
    return f"{names[0]}:auto" if names[0] in KINDS else names[0]
