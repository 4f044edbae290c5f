"""Reading a text file that lists images and their labels."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from dataloader.core.errors import IndexFileError
from dataloader.core.options import check_choice
from dataloader.vision.columns import Labels, Lines, Paths, row_number
from dataloader.vision.index.labels import INTEGER, check_classes
from dataloader.vision.index.layout import Label, find_layout
from dataloader.vision.index.places import Places, has_suffix
from dataloader.vision.index.shape import names_a_file
from dataloader.vision.index.table import MORE_COLUMNS, OnBad, Table, is_filler
from dataloader.vision.index.text import UNDECODED, Text, bad_line

PathLike = str | os.PathLike[str]
ParseLine = Callable[[str], tuple[PathLike, Any] | None]

_HEAD = 200  # lines from which the layout is worked out


@dataclass(eq=False, repr=False)
class Index:
    """The rows of an index file. `index[i]` is `(path, label)`."""

    file: str
    root: str
    paths: Sequence[str]  # absolute
    targets: Any  # an array with one entry for each row, a sequence of strings, or None
    lines: Sequence[int]  # the line of the file that each row came from
    classes: list[str] | None = None  # the name of each label, if they have names
    encoding: str = "utf-8"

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
    label = None if targets is None else targets[row]
    if isinstance(label, np.ndarray):
        return label.copy()  # a transform may change it in place
    return label.item() if isinstance(label, np.generic) else label


def read_index(
    index: PathLike,
    root: PathLike | None = None,
    *,
    label: Label = "auto",
    classes: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Index:
    """Read a file that lists images and their labels, in whichever dialect it has.

    Args:
        index: The text file.
        root: The folder that paths are relative to. By default it is the index file's folder,
            or the working directory if the images are there instead.
        label: "auto", "int", "float", "vector", "class", "text", "image" or None. Or a column's
            name or number, a list of those, or a column and a kind as in "caption:text".
        classes: The class names in their order, such as another split's `.classes`.
        header: Whether the rows follow a header, where that cannot be seen.
        encoding: The file's, where that cannot be seen.
    """
    return read_rows(index, root, label, classes, header, encoding)


def parse_line(line: str) -> tuple[str, int] | None:
    fields = line.strip().rsplit(None, 1)
    is_row = len(fields) == 2 and INTEGER.fullmatch(fields[1])
    # "#1.png 3" may be a file, and a missing file is better reported than a row dropped.
    if line.lstrip().startswith("#") and (not is_row or fields[0].split()[0].strip("#") == ""):
        return None
    if len(fields) != 2:
        raise ValueError("expected a path, a space or tab, and an integer label")
    path, label = fields
    if not is_row:
        raise ValueError(f"the label {label!r} is not an integer")
    if not path[-1].isalpha() and MORE_COLUMNS.search(path):
        raise ValueError("expected one label after the path, but there are several")
    return path, int(label)


def _raise(error: IndexFileError) -> None:
    raise error from None


def read_rows(
    index: PathLike,
    root: PathLike | None,
    label: Label,
    classes: Sequence[str] | None,
    header: bool | None,
    encoding: str | None,
    parse: ParseLine | None = None,
    on_bad: OnBad = _raise,
) -> Index:
    """`parse` is the user's own way to read a line. If `on_bad` returns, its row is left out."""
    file, names = os.path.abspath(index), check_classes(classes)
    check_choice("header", header, (None, True, False))
    if parse is not None and (label != "auto" or names is not None or header is not None):
        raise ValueError("parse_line reads the rows itself, so leave out label, classes and header")
    roots = (os.path.dirname(file), os.getcwd()) if root is None else (os.path.abspath(root),)
    places = Places(*dict.fromkeys(roots))
    with open(file, "rb") as raw:
        text = Text(file, raw, encoding, partial(names_a_file, places))
        if parse is not None:
            paths, targets, lines = _parse_each(text, parse)
        else:
            with closing(text.lines()) as all_lines:  # type: ignore[type-var]
                head = list(islice((r for r in all_lines if not is_filler(r[1], places)), _HEAD))
            _require_rows(file, head)
            layout = find_layout(file, head, places, label, names, header)
            table = Table(text, layout, places, on_bad)
            table.read()
            paths, lines = table.paths, table.lines
            _require_rows(file, paths)
            targets = layout.collector.column(len(paths))
            names = layout.collector.classes or names
    found = Places(_find_root(places, paths))
    if parse is None:
        paths = _completed(file, paths, lines, found)
        if isinstance(targets, Paths):
            targets = _completed(file, targets, lines, found)
    paths.root = found.roots[0]
    return Index(file, paths.root, paths, targets, lines, names, text.encoding)


def _require_rows(file: str, rows: Sequence[Any]) -> None:
    if not rows:
        raise IndexFileError(f"{file} lists no images", index_file=file)


def _parse_each(text: Text, parse: ParseLine) -> tuple[Paths, Any, Lines]:
    paths, labels, lines = Paths(), Labels(), Lines()
    for number, line in text.lines():
        if not line.isprintable() and UNDECODED.search(line):
            raise bad_line(text.file, number, text.not_text)
        try:
            if not line.strip() or (row := parse(line)) is None:
                continue
            if not isinstance(row, tuple | list) or len(row) != 2:
                raise TypeError(f"parse_line must return (path, label) or None, not {row!r}")
            paths.append(os.fspath(row[0]))
            labels.append(row[1])
        except Exception as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise bad_line(text.file, number, cause, line) from error
        lines.append(number)
    _require_rows(text.file, paths)
    return paths, labels.column(len(paths)), lines


def _sample(paths: Paths) -> list[str]:
    return paths.as_listed(range(0, len(paths), -(-len(paths) // 64)))


def _find_root(places: Places, paths: Paths) -> str:
    """One root for all rows, judged on many, so that a missing image cannot change it."""
    return max(places.roots, key=lambda root: sum(map(Places(root).has, _sample(paths))))


def _completed(file: str, paths: Paths, lines: Lines, places: Places) -> Paths:
    """With slashes for backslashes and the missing extensions, unless the files are so named."""
    sample = _sample(paths)
    if not any("\\" in path and places.has_exactly(path) for path in sample):
        paths.turn_backslashes()
    if any(not places.has_exactly(path) and places.has(path) for path in _sample(paths)):
        listed, paths = paths, Paths()
        for row in range(len(listed)):
            (path,) = listed.as_listed([row])
            endings = [] if has_suffix(path) else sorted(places.endings(path))
            if len(endings) > 1 and endings[0]:
                problem = f"{path} exists as {' and '.join(endings)}: list it with its extension"
                raise bad_line(file, lines[row], problem)
            paths.append(path + "".join(endings[:1]))
    paths.root = places.roots[0]
    return paths
