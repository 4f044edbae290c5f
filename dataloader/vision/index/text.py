"""Turning an index file's bytes into numbered lines."""

import io
import re
from collections.abc import Callable, Iterator, Sized
from typing import BinaryIO

from dataloader.core.errors import IndexFileError
from dataloader.vision.storage.urls import without_logins

Line = tuple[int, str]  # A line comes with its number.

MAX_LINE = 1 << 20  # A line with this many characters means that this is no index file.
_CHUNK = 1 << 18
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_BINARY = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]+")


class Origin:
    """Where rows come from, as errors name it. A file has lines, and a list in memory has rows."""

    def __init__(self, file: str, unit: str = "line") -> None:
        self.file, self.unit = file, unit

    def error(self, number: int, problem: object, line: str | None = None) -> IndexFileError:
        shown = "" if line is None else f". The {self.unit} is {without_logins(line[:300])!r}"
        message = f"{self.file}, {self.unit} {number}: {problem}{shown}"
        return IndexFileError(message, index_file=self.file, line=number)

    def require_rows(self, rows: Sized) -> None:
        if not rows:
            raise IndexFileError(f"{self.file} lists no images", index_file=self.file)


class Text(Origin):
    """This is an open index file, which can be read several times."""

    def __init__(
        self, file: str, raw: BinaryIO, encoding: str | None, names_a_file: Callable[[str], bool]
    ) -> None:
        super().__init__(file)
        self._raw = raw if raw.seekable() else io.BytesIO(raw.read())
        encoding = encoding or self._unicode_encoding()
        self._require_text(encoding or "latin-1")
        self.encoding = encoding or self._guess_encoding(names_a_file)
        self.wrong_encoding = (
            f"this is not {self.encoding} text. Pass the file's encoding, such as encoding='gbk'"
        )

    def chunks(self, encoding: str | None = None) -> Iterator[tuple[int, str]]:
        """Yield runs of whole lines that end in a line feed, each with its first line's number."""
        self._raw.seek(0)
        # Undecodable bytes are let through, so that the error can name their line.
        text = io.TextIOWrapper(self._raw, encoding or self.encoding, errors="surrogateescape")
        number = 1
        try:
            while chunk := text.read(_CHUNK):
                if not chunk.endswith("\n"):
                    chunk += text.readline(MAX_LINE).removesuffix("\n")
                    if len(chunk) - chunk.rfind("\n") > MAX_LINE:
                        problem = f"the line has {MAX_LINE} characters or more"
                        raise self.error(number + chunk.count("\n"), problem)
                    chunk += "\n"
                yield number, chunk
                number += chunk.count("\n")
        except UnicodeError as error:
            message = f"{self.file}: {self.wrong_encoding}"
            raise IndexFileError(message, index_file=self.file) from error
        finally:
            if not self._raw.closed:
                text.detach()  # The wrapper would close the file otherwise.

    def lines(self) -> Iterator[Line]:
        for first, chunk in self.chunks():
            yield from split_lines(first, chunk)

    def _require_text(self, encoding: str) -> None:
        """One run of zeros is left to be reported with its line, since a crash can leave that."""
        self._raw.seek(0)
        start = self._raw.read(4096).decode(encoding, "replace")
        runs = len(_BINARY.findall(start))
        if "\0" in start.partition("\n")[0][:16] or runs > max(len(start) / 50, 7):
            problem = "is not a text file, or needs encoding= to be read as one"
            raise IndexFileError(f"{self.file} {problem}", index_file=self.file)

    def _unicode_encoding(self) -> str | None:
        """Return the encoding that a byte order mark or the zero bytes of UTF-16 give away."""
        start = self._raw.read(512)
        if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            problem = "is a spreadsheet or an archive: save it as CSV, or unpack it. "
            problem += "A zip file of images can be the root of an index file that lists them"
            raise IndexFileError(f"{self.file} {problem}", index_file=self.file)
        # UTF-32 comes first because its mark starts like that of UTF-16.
        for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"):
            if start.startswith("\ufeff".encode(name)):
                return name.removesuffix("-le").removesuffix("-be")
        for name, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
            if high_bytes.count(0) > max(len(high_bytes) / 2, 1):
                return name
        return None

    def _guess_encoding(self, names_a_file: Callable[[str], bool]) -> str:
        """Prefer the encoding in which most paths exist, and then UTF-8."""
        lines = self._non_ascii_lines()
        data = b"\n".join(line for _, line in lines)
        found = {
            name: sum(names_a_file(line.decode(name)) for _, line in lines)
            for name in ("utf-8", "gb18030", "cp1252")
            if _decodes(data, name)
        }
        if "utf-8" in found or any(found.values()):
            return max(found, key=found.__getitem__)
        not_utf8 = [row for row in lines if not _decodes(row[1], "utf-8")]
        if not_utf8 == lines:  # A file that is partly UTF-8 would be garbled by either choice.
            western = not re.search(rb"[\x80-\xff]{4}", data)  # Accents seldom come in a row.
            if western and list(found) == ["cp1252"]:
                return "cp1252"
            if not western and _decodes(data, "gb2312"):
                return "gb18030"
        number, line = not_utf8[0]
        raise self.error(
            number,
            f"this is not utf-8 text, and no path shows whether {line[:80]!r} is GBK, "
            "Windows-1252 or something else. Pass encoding='gbk', encoding='cp1252' or another",
        )

    def _non_ascii_lines(self) -> list[tuple[int, bytes]]:
        """Return a sample of them, which includes lines that are not UTF-8 if there are any."""
        found: list[tuple[int, bytes]] = []
        for first, chunk in self.chunks("latin-1"):
            if chunk.isascii() or (len(found) >= 64 and _decodes(chunk.encode("latin-1"), "utf-8")):
                continue
            numbered = enumerate(chunk.encode("latin-1").split(b"\n"), first)
            lines = [row for row in numbered if not row[1].isascii()]
            not_utf8 = [row for row in lines if not _decodes(row[1], "utf-8")]
            found = sorted({*found, *lines[:64], *not_utf8[:64]})
            if not_utf8:
                break
        return found


def split_lines(first: int, chunk: str) -> Iterator[Line]:
    # Joined files have a byte order mark in the middle, and old DOS files end in Ctrl-Z.
    for number, line in enumerate(chunk[:-1].split("\n"), first):
        yield number, "" if line == "\x1a" else line.removeprefix("\ufeff")


def is_garbled(line: str) -> bool:
    return not line.isprintable() and _UNDECODED.search(line) is not None


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True
