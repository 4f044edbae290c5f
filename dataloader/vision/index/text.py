"""From an index file's bytes to its lines."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from dataloader.core.errors import IndexFileError

Line = tuple[int, str]  # with its number

MAX_LINE = 1 << 20  # characters; a longer line means that this is no index file
UNDECODED = re.compile("[\0\udc80-\udcff]")

_CHUNK = 1 << 18
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # starts like UTF-16's, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")


def bad_line(file: str, number: int, problem: object, line: str | None = None) -> IndexFileError:
    shown = "" if line is None else f". The line is {line[:300]!r}"
    return IndexFileError(f"{file}, line {number}: {problem}{shown}", index_file=file, line=number)


class Text:
    """An open index file, which can be read several times. `names_a_file` judges a line."""

    def __init__(
        self, file: str, raw: BinaryIO, encoding: str | None, names_a_file: Callable[[str], bool]
    ) -> None:
        self.file = file
        self._raw = raw if raw.seekable() else io.BytesIO(raw.read())
        self.encoding = encoding or self._marked() or self._judged(names_a_file)
        self.not_text = (
            f"this is not {self.encoding} text. Pass the file's encoding, such as encoding='gbk'"
        )

    def chunks(self, encoding: str | None = None) -> Iterator[tuple[int, str]]:
        """Runs of whole lines that end in a line feed, each with its first line's number."""
        number = 1
        with self._decoded(encoding or self.encoding) as text:
            while chunk := text.read(_CHUNK):
                if not chunk.endswith("\n"):
                    chunk += text.readline(MAX_LINE).removesuffix("\n")
                    if len(chunk) - chunk.rfind("\n") > MAX_LINE:
                        problem = f"the line has {MAX_LINE} characters or more"
                        raise bad_line(self.file, number + chunk.count("\n"), problem)
                    chunk += "\n"
                yield number, chunk
                number += chunk.count("\n")

    def lines(self) -> Iterator[tuple[int, str]]:
        for first, chunk in self.chunks():
            yield from split_lines(first, chunk)

    @contextmanager
    def _decoded(self, encoding: str) -> Iterator[TextIO]:
        self._raw.seek(0)
        # Undecodable bytes are let through, so that the error can name their line.
        text = io.TextIOWrapper(self._raw, encoding, errors="surrogateescape")
        try:
            yield text
        except UnicodeError as error:
            raise IndexFileError(f"{self.file}: {self.not_text}", index_file=self.file) from error
        finally:
            if not self._raw.closed:
                text.detach()

    def _marked(self) -> str | None:
        head = self._raw.read(512)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            problem = "is a spreadsheet or an archive: save it as CSV, or unpack it"
            raise IndexFileError(f"{self.file} {problem}", index_file=self.file)
        for bom, name in _BOMS:
            if head.startswith(bom):
                return name
        for name, zeros in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if zeros.count(0) > max(len(zeros) / 2, 1):
                return name
        return None

    def _judged(self, names_a_file: Callable[[str], bool]) -> str:
        odd = self._odd_lines()
        if not odd:
            return "utf-8"
        fitting = {
            name: sum(names_a_file(line.decode(name)) for _, line in odd)
            for name in ("utf-8", "gb18030", "cp1252")
            if all(_decodes(line, name) for _, line in odd)
        }
        best = max(fitting, key=fitting.__getitem__, default=None)
        if best is not None and (best == "utf-8" or fitting[best]):
            return best
        # No path settles it. A file that is partly UTF-8 would be garbled by either.
        number, line = next((n, line) for n, line in odd if not _decodes(line, "utf-8"))
        if not any(_decodes(other, "utf-8") for _, other in odd):
            if not any(_NOT_WESTERN.search(other) for _, other in odd):
                if list(fitting) == ["cp1252"]:
                    return "cp1252"
            elif all(_decodes(other, "gb2312") for _, other in odd):
                return "gb18030"
        raise bad_line(
            self.file,
            number,
            f"this is not utf-8 text, and no path shows whether {line[:80]!r} is GBK, "
            "Windows-1252 or something else. Pass encoding='gbk', encoding='cp1252' or another",
        )

    def _odd_lines(self) -> list[tuple[int, bytes]]:
        """Some of the lines that are not ASCII, including some that are not UTF-8, if any."""
        found: list[tuple[int, bytes]] = []
        for first, chunk in self.chunks("latin-1"):
            if chunk.isascii() or (len(found) >= 64 and _decodes(chunk.encode("latin-1"), "utf-8")):
                continue
            lines = enumerate(chunk.encode("latin-1").split(b"\n"), first)
            odd = [(number, line) for number, line in lines if not line.isascii()]
            broken = [row for row in odd if not _decodes(row[1], "utf-8")]
            found = sorted({*found, *odd[:64], *broken[:64]})
            if broken:
                break
        return found


def split_lines(first: int, chunk: str) -> Iterator[tuple[int, str]]:
    # Joined files have a byte order mark in the middle, and old DOS files end in Ctrl-Z.
    for number, line in enumerate(chunk[:-1].split("\n"), first):
        yield number, "" if line == "\x1a" else line.removeprefix("\ufeff")


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True
