"""Reading every row, once the layout is known."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from dataloader.core.errors import IndexFileError
from dataloader.core.messages import Message, Option, option_error
from dataloader.index import bulk
from dataloader.index.columns import Lines, Paths
from dataloader.index.fields import Delimited, OpenQuote, is_skipped, split_plain, unquote
from dataloader.index.files import (
    ImageFinder,
    complete_paths,
    has_suffix,
    stray_rows,
    suffix_pattern,
)
from dataloader.index.labels import Numbers
from dataloader.index.layout import LabelLayout
from dataloader.index.text import MAX_LINE, ZERO_BYTE, Line, Origin, Text, split_lines

OnBad = Callable[[IndexFileError], None]


@dataclass
class RowCollector:
    """`read` fills `paths`, `targets` and `lines`, and leaves out the line numbers in `skip`."""

    origin: Origin
    images: ImageFinder
    layout: LabelLayout
    on_bad: OnBad
    skip: Collection[int | None]
    paths: Paths = field(default_factory=Paths, init=False)
    targets: Any = field(default=None, init=False)
    lines: Lines = field(default_factory=Lines, init=False)

    def read(self, own_loading: bool) -> list[IndexFileError]:
        """Return the errors that show only when all rows are known. `on_bad` gets the others."""
        self._read_rows()
        self.origin.require_rows(self.paths)
        labels = self.layout.labels
        errors = []
        if isinstance(labels, Numbers) and (number := labels.lone_decimal()) is not None:
            problem = Message(
                "only this label is not an integer. If it is right, pass ", Option("label", "float")
            )
            errors.append(self.origin.error(number, problem))
        root = self.images.best_root(self.paths, self.origin)
        images = self.images.below(root)

        def complete(listed: Paths) -> Paths:
            paths, problems = complete_paths(listed, images)
            errors.extend(self.origin.error(self.lines[row], why) for row, why in problems.items())
            return paths

        if not (own_loading and self.layout.is_plain):
            self.paths = complete(self.paths)
        if not own_loading:
            strays = stray_rows(self.paths, images, self.origin.is_assumed)
            errors += (self.origin.error(self.lines[row], why) for row, why in strays)
        self.paths.root = root
        try:
            self.targets = labels.column(len(self.paths))
        except ValueError as error:
            raise self.origin.refusal(error) from None
        if isinstance(self.targets, Paths):
            self.targets = complete(self.targets)
            self.targets.root = root
        return errors

    def _read_rows(self) -> None:
        raise NotImplementedError

    def _require_filled(self, path: str, label: list[str]) -> None:
        if not path:
            raise ValueError("the path is missing")
        layout = self.layout
        may_be_blank = layout.kind in ("tags", "text", "boxes") or layout.missing is not None
        if not may_be_blank and not all(label):
            raise option_error(
                "the label is missing. Fill it in, say what a blank stands for with ",
                Option("missing"),
                ", or pass ",
                Option("label", None),
                " to read the paths alone",
            )


@dataclass
class TextRowCollector(RowCollector):
    origin: Text
    _unfinished: Line | None = None  # This row has a quoted field that goes on.

    def _read_rows(self) -> None:
        layout = self.layout
        for first, chunk in self.origin.chunks():
            if first < layout.start:
                chunk = chunk.split("\n", layout.start - first)[-1]
                first = layout.start
            if not chunk:
                continue
            ordinary = layout.suits_bulk and not self._unfinished and not self.skip
            if ordinary and (paths := bulk.read(first, chunk, layout)):
                self.paths.extend(paths.data, paths.lengths)
                self.lines.append(first, len(paths.lengths))
                continue
            for number, line in split_lines(first, chunk):
                self._read_line(number, line)
        self._report_unfinished()

    def _read_line(self, number: int, line: str) -> None:
        if self._unfinished:
            # A stray quote must not swallow the rows after it.
            if len(self._unfinished[1]) < MAX_LINE and not self._looks_like_row(line):
                (number, begun) = self._unfinished
                self._unfinished = None
                line = f"{begun}\n{line}"
            self._report_unfinished()
        if line == self.layout.header or self._is_skipped(line):
            return
        try:
            if "\0" in line:
                raise option_error(ZERO_BYTE)
            path, label = self._parse(line)
            if number in self.skip:
                return
            self.layout.labels.add(label, number)
        except OpenQuote:
            self._unfinished = number, line
        except ValueError as error:
            self.on_bad(self.origin.error(number, error, line))
        else:
            self.paths.append(path)
            self.lines.append(number)

    def _is_skipped(self, line: str) -> bool:
        delimiter = self.layout.splitter.delimiter
        if self.layout.rows_start_with_hash and delimiter and line[:1] == "#" and line[1:2].strip():
            return delimiter not in line
        return is_skipped(line, self.images, delimiter)

    def _looks_like_row(self, line: str) -> bool:
        splitter = self.layout.splitter
        fields = line.split(splitter.delimiter)
        path = fields[splitter.path].strip(' "') if len(fields) >= self.layout.min_fields else ""
        return bool(path) and (has_suffix(path) or self.images.has(path))

    def _report_unfinished(self) -> None:
        if self._unfinished:
            (number, line) = self._unfinished
            self._unfinished = None
            self.on_bad(self.origin.error(number, "a quote is never closed", line))

    def _parse(self, line: str) -> tuple[str, list[str]]:
        """Return the path and the label's fields."""
        layout = self.layout
        splitter = self.layout.splitter
        hash_is_unusual = splitter.path and not layout.rows_start_with_hash
        if hash_is_unusual and line.lstrip()[:1] == "#" and line[1:2] != "\t":
            raise ValueError(
                "this may be a comment or a row. Put a space after the #, or quote the field"
            )
        fields = split_plain(line) if layout.is_plain and '"' not in line else splitter.split(line)
        is_text = layout.kind in ("tags", "text")
        path_and_text = is_text and layout.max_fields == 2 and splitter.path == 0
        if path_and_text and splitter.delimiter and len(fields) > 2:
            fields = [fields[0], unquote(line.split(splitter.delimiter, 1)[1].strip())]
        is_path_alone = len(fields) == splitter.path + 1 and has_suffix(fields[-1])
        if not is_path_alone or (layout.missing is None and layout.kind not in ("tags", "boxes")):
            self._check_count(len(fields), line)
        fields += [""] * (max((splitter.path, *layout.columns)) + 1 - len(fields))
        path = fields[splitter.path]
        label = [fields[column] for column in layout.columns]
        self._require_filled(path, label)
        if not label and not has_suffix(path) and suffix_pattern().search(path):
            raise option_error(
                "other rows have a path and no more. To ignore labels, pass ", Option("label", None)
            )
        return path, label

    def _check_count(self, count: int, line: str) -> None:
        splitter = self.layout.splitter
        needed = self.layout.min_fields
        if isinstance(splitter, Delimited) and count < needed:
            count = min(len(splitter.split_raw(line)), needed)  # Empty fields count too.
        if count < needed:
            more = "a label" if needed == 2 else f"{needed - 1} more fields"
            raise option_error(
                f"expected a path and {more}, separated as on the other lines. If this is no row, "
                "put # before it; to read the paths alone, pass ",
                Option("label", None),
            )
        if count > self.layout.max_fields:
            raise option_error(
                f"there are {count} fields, where other rows have {needed}. Quote a field that "
                "holds the delimiter; to read the paths alone, pass ",
                Option("label", None),
            )
