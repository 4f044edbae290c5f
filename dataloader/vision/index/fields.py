"""The ways to cut a line into fields."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass

from dataloader.vision.index.places import name_end

DELIMITERS = "\t;,"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)')


class OpenQuote(ValueError):
    """The field may go on in the next line."""


def unquote(field: str) -> str:
    match = _QUOTED.fullmatch(field) if field[:1] == '"' else None
    return match[1].replace('""', '"') if match else field


@dataclass(frozen=True)
class Delimited:
    """CSV with a tab, comma or semicolon. The path is in column `path`."""

    delimiter: str
    path: int

    def split(self, line: str) -> list[str]:
        """Without the empty fields that a spreadsheet adds at the end."""
        fields = [field.strip() for field in self.cut(line)]
        while fields and not fields[-1]:
            fields.pop()
        return fields

    def cut(self, line: str) -> list[str]:
        if '"' not in line:
            return line.split(self.delimiter)
        try:
            return self._parse(line)
        except csv.Error as error:
            if self.delimiter == "\t":  # such files are seldom quoted, and text may hold quotes
                return line.split("\t")
            if '\\"' in line:  # escaped as in C
                with suppress(csv.Error):
                    return self._parse(line.replace('\\"', '""'))
            kind = OpenQuote if "end of data" in str(error) else ValueError
            raise kind(f"the quotes are not as CSV has them ({error})") from None

    def _parse(self, line: str) -> list[str]:
        lines = [line.rstrip(" ")]
        return next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True))


@dataclass(frozen=True)
class Spaced:
    """`path` words, then a path that may hold spaces, then the rest."""

    path: int
    words: bool = False  # whether the rest is a field for each word, or one field
    early: bool = False  # whether the rest may name an image too
    last: bool = False  # whether the rest is the last word, whatever comes before it

    def split(self, line: str) -> list[str]:
        fields, rest = [], line.strip()
        for _ in range(self.path):
            word, rest = _take_word(rest)
            fields.append(word)
        path, rest = self._take_path(rest)
        fields.append(path)
        while rest and self.words:
            word, rest = _take_word(rest)
            fields.append(word)
        return [*fields, unquote(rest)] if rest else fields

    def _take_path(self, text: str) -> tuple[str, str]:
        if text[:1] == '"' and _QUOTED.match(text):
            return _take_word(text)
        ends = [m.end() for m in name_end().finditer(text) if not text[m.end() :][:1].strip()]
        if ends and not (self.last and text[ends[-1] :]):
            end = ends[0 if self.early else -1]
            return text[:end], text[end:].lstrip()
        if self.words or self.early or self.path:
            return _take_word(text)
        path, *label = text.rsplit(None, 1) or [""]
        return path, "".join(label)


def _take_word(text: str) -> tuple[str, str]:
    if text[:1] == '"' and (match := _QUOTED.match(text)):
        return unquote(match[0]), text[match.end() :].lstrip()
    word, *rest = text.split(None, 1) or [""]
    return word, "".join(rest)


Splitter = Delimited | Spaced


def try_split(splitter: Splitter, line: str) -> list[str]:
    try:
        return splitter.split(line)
    except OpenQuote:
        return try_split(splitter, line + '"')
    except ValueError:
        return []
