"""Reading a text file that lists images and their labels."""

import codecs
import io
import os
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataloader.core.errors import IndexFileError
from dataloader.vision.columns import Labels, Paths, row_number

PathLike = str | os.PathLike[str]
ParseLine = Callable[[str], tuple[PathLike, Any] | None]

MAX_LINE = 1 << 20  # characters; a longer line means that this is no index file

_INTEGER = re.compile(r"[+-]?[0-9]+")
_MORE_COLUMNS = re.compile(r"\.\w+\s+[-+.0-9][-+.,0-9\s]*$")
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # starts like UTF-16's, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


@dataclass(eq=False, repr=False)
class Index:
    """The rows of an index file. `index[i]` is `(path, label)`."""

    file: str
    root: str
    paths: Sequence[str]  # absolute
    targets: Any  # an array with one entry for each row, or a sequence of strings
    lines: Sequence[int]  # the line of the file that each row came from

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[str, Any]:
        row = row_number(row, len(self))
        return self.paths[row], label_at(self.targets, row)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<index of {len(self)} images from {self.file}>"


def label_at(targets: Any, row: int) -> Any:
    label = targets[row]
    if isinstance(label, np.ndarray):
        return label.copy()  # a transform may change it in place
    return label.item() if isinstance(label, np.generic) else label


def read_index(
    index: PathLike, root: PathLike | None = None, *, encoding: str | None = None
) -> Index:
    """Read a file with a path and an integer label on each line.

    Paths are relative to `root`; without one, to the file's folder or else the working directory.
    The file is UTF-8, unless it has a byte order mark or `encoding` is given.
    """
    return read_rows(index, root, encoding, parse_line)


def parse_line(line: str) -> tuple[str, int] | None:
    fields = line.strip().rsplit(None, 1)
    is_row = len(fields) == 2 and _INTEGER.fullmatch(fields[1])
    # "#1.png 3" may be a file, and a missing file is better reported than a row dropped.
    if line.lstrip().startswith("#") and (not is_row or fields[0].split()[0].strip("#") == ""):
        return None
    if len(fields) != 2:
        raise ValueError("expected a path, a space or tab, and an integer label")
    path, label = fields
    if not is_row:
        raise ValueError(f"the label {label!r} is not an integer")
    if not path[-1].isalpha() and _MORE_COLUMNS.search(path):
        raise ValueError("expected one label after the path, but there are several")
    return path, int(label)


def read_rows(
    index: PathLike, root: PathLike | None, encoding: str | None, parse: ParseLine
) -> Index:
    file = os.path.abspath(index)
    paths, labels, lines = Paths(), Labels(), array("I")
    with open(file, "rb") as raw:
        for number, line in _numbered_lines(raw, file, encoding):
            try:
                if (row := parse(line)) is None:
                    continue
                if not isinstance(row, tuple | list) or len(row) != 2:
                    raise TypeError(f"parse_line must return (path, label) or None, not {row!r}")
                paths.append(os.fspath(row[0]))
                labels.append(row[1])
            except Exception as error:
                cause = error if isinstance(error, ValueError) else repr(error)
                raise _bad_line(file, number, f"{cause}. The line is {line[:300]!r}") from error
            lines.append(number)
    if not paths:
        raise IndexFileError(f"{file} lists no images", index_file=file)
    paths.root = _find_root(file, paths) if root is None else os.path.abspath(root)
    return Index(file, paths.root, paths, labels.column(len(paths)), lines)


def _bad_line(file: str, number: int, problem: str) -> IndexFileError:
    return IndexFileError(f"{file}, line {number}: {problem}", index_file=file, line=number)


def _numbered_lines(
    raw: io.BufferedReader, file: str, encoding: str | None
) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their endings."""
    if encoding is None:
        head = raw.peek(4)
        encoding = next((name for bom, name in _BOMS if head.startswith(bom)), "utf-8")
    not_text = f"this is not {encoding} text. Pass the file's encoding, such as encoding='gbk'"
    number = 0
    # Undecodable bytes are let through, so that the error can name their line.
    with io.TextIOWrapper(raw, encoding, errors="surrogateescape") as text:
        try:
            while line := text.readline(MAX_LINE + 1):
                number += 1
                line = line.removesuffix("\n").removeprefix("\ufeff")
                if len(line) >= MAX_LINE:
                    raise _bad_line(file, number, f"the line has {MAX_LINE} characters or more")
                if not line.isprintable() and _UNDECODED.search(line):
                    raise _bad_line(file, number, not_text)
                if line and not line.isspace():
                    yield number, line
        except UnicodeError as error:
            raise IndexFileError(f"{file}: {not_text}", index_file=file) from error


def _find_root(file: str, paths: Sequence[str]) -> str:
    """One root for all rows, judged on many, so that a missing image cannot change it."""
    sample = paths[:: -(-len(paths) // 64)]

    def found(folder: str) -> int:
        return sum(os.path.exists(os.path.join(folder, path)) for path in sample)

    return max(os.path.dirname(file), os.getcwd(), key=found)
