"""Splitting one line into fields, and telling rows from comments."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass

from dataloader.index.files import ImageFinder, has_suffix, suffix_pattern
from dataloader.index.labels import INTEGER

DELIMITERS = "\t;,"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)')
_EMPTY_ROW = re.compile(r'[\s,;"]*')
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!)")
_ENDS_IN_LABELS = re.compile(r"\.\w+\s+[-+.0-9][-+.,0-9\s]*$")


class OpenQuote(ValueError):
    """The field may go on in the next line."""


@dataclass(frozen=True)
class Delimited:
    """This splits CSV with a tab, comma or semicolon. The path is in column `path`."""

    delimiter: str
    path: int = 0

    def split(self, line: str) -> list[str]:
        """Leave out the empty fields that a spreadsheet adds at the end."""
        fields = [field.strip() for field in self.split_raw(line)]
        while fields and not fields[-1]:
            fields.pop()
        return fields

    def split_raw(self, line: str) -> list[str]:
        if '"' not in line:
            return line.split(self.delimiter)
        try:
            return self._parse(line)
        except csv.Error as error:
            if self.delimiter == "\t":  # Such files are seldom quoted, and text may hold quotes.
                return line.split("\t")
            if '\\"' in line:  # The quotes may be escaped as in C.
                with suppress(csv.Error):
                    return self._parse(line.replace('\\"', '""'))
            kind = OpenQuote if "end of data" in str(error) else ValueError
            raise kind(f"the quotes are not as CSV has them ({error})") from None

    def _parse(self, line: str) -> list[str]:
        lines = [line.rstrip(" ")]
        return next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True))


@dataclass(frozen=True)
class Spaced:
    """This splits a line into `path` words, a path that may hold spaces, and the rest."""

    path: int = 0
    split_rest: bool = False  # Each word after the path is a field of its own.
    first_suffix: bool = False  # The first extension ends the path, as the rest may hold another.
    last_word: bool = False  # The label is the last word, whatever comes before it.
    delimiter = ""

    def split(self, line: str) -> list[str]:
        fields = []
        rest = line.strip()
        for _ in range(self.path):
            word, rest = _take_word(rest)
            fields.append(word)
        path, rest = self._take_path(rest)
        fields.append(path)
        while rest and self.split_rest:
            word, rest = _take_word(rest)
            fields.append(word)
        return [*fields, unquote(rest)] if rest else fields

    def _take_path(self, text: str) -> tuple[str, str]:
        if text[:1] == '"' and _QUOTED.match(text):
            return _take_word(text)
        ends = [m.end() for m in suffix_pattern().finditer(text) if not text[m.end() :][:1].strip()]
        if ends and not (self.last_word and text[ends[-1] :]):
            end = ends[0 if self.first_suffix else -1]
            return text[:end], text[end:].lstrip()
        if self.split_rest or self.first_suffix or self.path:
            return _take_word(text)
        path, *label = text.rsplit(None, 1) or [""]
        return path, "".join(label)


Splitter = Delimited | Spaced


def _take_word(text: str) -> tuple[str, str]:
    if text[:1] == '"' and (match := _QUOTED.match(text)):
        return unquote(match[0]), text[match.end() :].lstrip()
    word, *rest = text.split(None, 1) or [""]
    return word, "".join(rest)


def unquote(field: str) -> str:
    match = _QUOTED.fullmatch(field) if field[:1] == '"' else None
    return match[1].replace('""', '"') if match else field


def try_split(splitter: Splitter, line: str) -> list[str]:
    try:
        return splitter.split(line)
    except OpenQuote:
        return try_split(splitter, line + '"')
    except ValueError:
        return []


def split_plain(line: str) -> list[str]:
    """Split a line of a plain list, which has a path and then one label."""
    fields = line.strip().rsplit(None, 1)
    if len(fields) == 2 and not fields[0][-1].isalpha() and _ENDS_IN_LABELS.search(fields[0]):
        raise ValueError("expected one label after the path, but there are several")
    return fields


def parse_line(line: str) -> tuple[str, int] | None:
    """Read a path and an integer, or return None for a comment."""
    words = line.split()
    if line.lstrip()[:1] == "#" and _is_plain_comment(words):
        return None
    if len(words) < 2:
        raise ValueError("expected a path, a space or tab, and an integer label")
    if not INTEGER.fullmatch(words[-1]):
        raise ValueError(f"the label {words[-1]!r} is not an integer")
    path, label = split_plain(line)
    return path, int(label)


def _is_plain_comment(words: list[str]) -> bool:
    return not words[0].strip("#") or not INTEGER.fullmatch(words[-1])


def is_skipped(line: str, images: ImageFinder, delimiters: str = DELIMITERS) -> bool:
    """Return whether the line is blank, an empty row of a spreadsheet, or a comment."""
    text = line.strip()
    if text[:1] != "#":
        return _EMPTY_ROW.fullmatch(text) is not None
    if _SPREADSHEET_ERROR.match(text) or (text[1:2] == "\t" and images.has_exactly(text[2:])):
        return False
    words = text.split()
    if not words[0].strip("#"):
        return True
    match = suffix_pattern().search(text)
    if match:
        if images.has(text[: match.end()]):
            return False
        if images.has(text[: match.end()].lstrip("#")):
            return True
    # "#1.png 3" may be a file, and a missing file is better reported than a row dropped.
    for delimiter in delimiters:
        fields = try_split(Delimited(delimiter), text)
        if len(fields) > 1 and any(has_suffix(f) or (f and images.has(f)) for f in fields[:32]):
            return False
    return _is_plain_comment(words)
