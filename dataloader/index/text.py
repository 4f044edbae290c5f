"""Turning an index file's bytes into numbered lines."""

import codecs
import io
import re
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import BinaryIO

from dataloader.core.errors import IndexFileError
from dataloader.core.messages import Message, Option, Part
from dataloader.index.notes import Notes, read_notes, unguarded
from dataloader.storage.urls import without_logins

Line = tuple[int, str]  # A line comes with its number.

MAX_LINE = 1 << 20  # A line with this many characters means that this is no index file.
ZERO_BYTE = Message(
    "the line has a zero byte, so the file is damaged or needs ", Option("encoding")
)
_CHUNK = 1 << 18
_UNDECODED = re.compile("[\udc80-\udcff]")
_BINARY = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]+")
# UTF-32 comes first because its mark starts like that of UTF-16.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_ALL_MARKS = (*_MARKS["utf-32"], *_MARKS["utf-16"], codecs.BOM_UTF8)
_CONTAINERS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


class Origin:
    """Where rows come from, as errors name it. A file has lines, and a list in memory has rows."""

    is_assumed = False  # If so, nothing has said that the text is UTF-8.

    def __init__(self, file: str, unit: str = "line") -> None:
        self.file = file
        self.unit = unit

    def error(self, number: int, problem: Part, line: str | None = None) -> IndexFileError:
        shown = "" if line is None else f". The {self.unit} is {without_logins(line)[:300]!r}"
        message = Message(f"{self.file}, {self.unit} {number}: ", problem, shown)
        return IndexFileError(message, index_file=self.file, line=number)

    def refusal(self, problem: Part) -> IndexFileError:
        """Describe a fault that lies in no single row."""
        return IndexFileError(Message(f"{self.file}: ", problem), index_file=self.file)

    def require_rows(self, rows: Sized) -> None:
        if not rows:
            raise IndexFileError(f"{self.file} lists no images", index_file=self.file)


class Text(Origin):
    """This is an open index file, which can be read several times."""

    notes: Notes

    def __init__(self, file: str, raw: BinaryIO, encoding: str | None) -> None:
        super().__init__(file)
        self._raw = raw if raw.seekable() else io.BytesIO(raw.read())
        start = self._raw.read(4096)
        marked = (name for name, marks in _MARKS.items() if start.startswith(marks))
        self.encoding = encoding or next(marked, "utf-8")
        # Short text in another encoding may happen to be valid UTF-8.
        self.is_assumed = encoding is None and not start.startswith(_ALL_MARKS)
        self.wrong_encoding = Message(
            f"this is not {self.encoding} text. Save the file as UTF-8, or pass its encoding, "
            "such as ",
            Option("encoding", "cp1252"),
            " or ",
            Option("encoding", "gbk"),
        )
        self._require_text(start)
        with self._decoded() as text:
            first_lines = iter(lambda: text.readline(MAX_LINE), "")
            try:
                self.notes = read_notes(line.strip("\ufeff\n") for line in first_lines)
            except ValueError as error:
                problem = self.wrong_encoding if isinstance(error, UnicodeError) else error
                raise self.refusal(problem) from None

    def chunks(self) -> Iterator[tuple[int, str]]:
        """Yield runs of whole lines that end in a line feed, each with its first line's number."""
        number = 1
        with self._decoded() as text:
            while chunk := text.read(_CHUNK):
                if not chunk.endswith("\n"):
                    chunk += text.readline(MAX_LINE).removesuffix("\n")
                    if len(chunk) - chunk.rfind("\n") > MAX_LINE:
                        problem = f"the line has {MAX_LINE} characters or more"
                        raise self.error(number + chunk.count("\n"), problem)
                    chunk += "\n"
                self._require_decoded(number, chunk)
                yield number, unguarded(chunk) if self.notes.lines else chunk
                number += chunk.count("\n")

    def lines(self) -> Iterator[Line]:
        for first, chunk in self.chunks():
            yield from split_lines(first, chunk)

    def beginning(self) -> str:
        with self._decoded() as text:
            return text.read(4096).removeprefix("\ufeff")

    def whole(self) -> str:
        with self._decoded() as text:
            content = text.read()
        self._require_decoded(1, content)
        return content.removeprefix("\ufeff")

    @contextmanager
    def _decoded(self) -> Iterator[io.TextIOWrapper]:
        self._raw.seek(0)
        # Undecodable bytes are let through, so that the error can name their line.
        text = io.TextIOWrapper(self._raw, self.encoding, errors="surrogateescape")
        try:
            yield text
        except UnicodeError as error:
            raise self.refusal(self.wrong_encoding) from error
        finally:
            if not self._raw.closed:
                text.detach()  # The wrapper would close the file otherwise.

    def _require_decoded(self, first: int, chunk: str) -> None:
        """This is no bad row to leave out, since the file's other rows may be garbled too."""
        if not chunk.isascii() and (found := _UNDECODED.search(chunk)):
            raise self.error(first + chunk.count("\n", 0, found.start()), self.wrong_encoding)

    def _require_text(self, start: bytes) -> None:
        """One run of zeros is left to be reported with its line, since a crash can leave that."""
        if start.startswith(_CONTAINERS):
            problem = "is a spreadsheet or an archive: save it as CSV, or unpack it. "
            problem += "A zip file of images can be the root of an index file that lists them"
            raise IndexFileError(f"{self.file} {problem}", index_file=self.file)
        text = start.decode(self.encoding, "replace")
        runs = len(_BINARY.findall(text))
        if "\0" in text.partition("\n")[0][:16] or runs > max(len(text) / 50, 7):
            message = Message(
                f"{self.file} is not a text file, or needs ",
                Option("encoding"),
                " to be read as one",
            )
            raise IndexFileError(message, index_file=self.file)


def split_lines(first: int, chunk: str) -> Iterator[Line]:
    # Joined files have a byte order mark in the middle, and old DOS files end in Ctrl-Z.
    for number, line in enumerate(chunk[:-1].split("\n"), first):
        yield number, "" if line == "\x1a" else line.removeprefix("\ufeff")
