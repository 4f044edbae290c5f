"""Reading every row of a file whose layout is known."""

from collections.abc import Callable, Collection

from dataloader.core.errors import IndexFileError
from dataloader.vision.columns import Lines, Paths
from dataloader.vision.index import bulk
from dataloader.vision.index.classic import refuse_more_labels
from dataloader.vision.index.comments import is_filler
from dataloader.vision.index.fields import Delimited, OpenQuote, unquote
from dataloader.vision.index.labels import Numbers
from dataloader.vision.index.layout import Layout
from dataloader.vision.index.places import Places, has_suffix, name_end
from dataloader.vision.index.text import MAX_LINE, UNDECODED, Text, bad_line, split_lines

OnBad = Callable[[IndexFileError], None]


class Table:
    def __init__(
        self,
        text: Text,
        layout: Layout,
        places: Places,
        on_bad: OnBad,
        without: Collection[int | None],
    ) -> None:
        """`without` are lines to pass over."""
        self.paths, self.lines = Paths(), Lines()
        self._text, self._layout, self._places, self._on_bad = text, layout, places, on_bad
        self._classic = bulk.is_classic(layout)
        self._without = without
        self._delimiter = getattr(layout.splitter, "delimiter", "")
        self._open: tuple[int, str] | None = None  # a row whose quoted field goes on

    def read(self) -> None:
        layout, fast = self._layout, bulk.suits(self._layout) and not self._without
        for first, chunk in self._text.chunks():
            ordinary = fast and first >= layout.start and self._open is None
            if ordinary and (rows := bulk.read(chunk, layout)):
                assert isinstance(layout.collector, Numbers)
                self.paths.extend(rows.text, rows.lengths)
                layout.collector.labels.extend(rows.labels)
                self.lines.append(first, len(rows.labels))
                continue
            for number, line in split_lines(first, chunk):
                if number >= layout.start:
                    self._take(number, line)
        self._give_up_quote()

    def _take(self, number: int, line: str) -> None:
        if self._open is not None:
            # A stray quote must not swallow the rows after it.
            if len(self._open[1]) < MAX_LINE and not self._looks_like_row(line):
                (number, begun), self._open = self._open, None
                line = f"{begun}\n{line}"
            self._give_up_quote()
        if line == self._layout.header or self._is_filler(line):
            return
        try:
            if not line.isprintable() and UNDECODED.search(line):
                raise ValueError(self._text.not_text)
            path, label = self._cut(line)
            if number in self._without:
                return
            self._layout.collector.add(label, number)
        except OpenQuote:
            self._open = number, line
        except ValueError as error:
            self._on_bad(bad_line(self._text.file, number, error, line))
        else:
            self.paths.append(path)
            self.lines.append(number)

    def _is_filler(self, line: str) -> bool:
        if self._layout.hashes and self._delimiter and line[:1] == "#" and line[1:2].strip():
            return self._delimiter not in line
        return is_filler(line, self._places, self._delimiter)

    def _looks_like_row(self, line: str) -> bool:
        splitter = self._layout.splitter
        assert isinstance(splitter, Delimited)
        fields = line.split(splitter.delimiter)
        path = fields[splitter.path].strip(' "') if len(fields) >= self._layout.width else ""
        return bool(path) and (has_suffix(path) or self._places.has(path))

    def _give_up_quote(self) -> None:
        if self._open is not None:
            (number, line), self._open = self._open, None
            self._on_bad(bad_line(self._text.file, number, "a quote is never closed", line))

    def _cut(self, line: str) -> tuple[str, list[str]]:
        layout, splitter = self._layout, self._layout.splitter
        if splitter.path and not layout.hashes and line.lstrip()[:1] == "#" and line[1:2] != "\t":
            raise ValueError(
                "this may be a comment or a row. Put a space after the #, or quote the field"
            )
        if self._classic and '"' not in line:
            fields = line.strip().rsplit(None, 1)
            if len(fields) == 2:
                refuse_more_labels(fields[0])
        else:
            fields = splitter.split(line)
        two_columns = layout.kind == "text" and layout.most == 2 and splitter.path == 0
        if two_columns and isinstance(splitter, Delimited) and len(fields) > 2:
            fields = [fields[0], unquote(line.split(splitter.delimiter, 1)[1].strip())]
        self._check_width(fields, line)
        fields += [""] * (max(layout.columns, default=0) + 1 - len(fields))
        path, label = fields[splitter.path], [fields[column] for column in layout.columns]
        if not path:
            raise ValueError("the path is missing")
        if layout.kind != "text" and not all(label):
            raise ValueError(
                "the label is missing. Fill it in (nan will do for label='float'), or pass "
                "label=None to read the paths alone"
            )
        if layout.kind == "none" and not has_suffix(path) and name_end().search(path):
            raise ValueError(
                "other rows have a path and no more. To ignore labels, pass label=None"
            )
        return path, label

    def _check_width(self, fields: list[str], line: str) -> None:
        layout, count = self._layout, len(fields)
        if isinstance(layout.splitter, Delimited) and count < layout.width:
            count = min(len(layout.splitter.cut(line)), layout.width)  # empty fields are fields
        if layout.width <= count <= layout.most:
            fields += [""] * (count - len(fields))
        elif count < layout.width:
            more = "a label" if layout.width == 2 else f"{layout.width - 1} more fields"
            raise ValueError(
                f"expected a path and {more}, separated as on the other lines. If this is no "
                "row, put # before it; to read the paths alone, pass label=None"
            )
        else:
            raise ValueError(
                f"there are {count} fields, where other rows have {layout.width}. Quote a field "
                "that holds the delimiter; to read the paths alone, pass label=None"
            )
