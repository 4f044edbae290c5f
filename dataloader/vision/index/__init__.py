"""Reading a text file that lists images and their labels."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np

from dataloader.core.errors import IndexFileError
from dataloader.core.options import check_choice
from dataloader.vision.columns import Labels, Lines, Paths, row_number
from dataloader.vision.index.bulk import is_classic
from dataloader.vision.index.comments import is_filler
from dataloader.vision.index.labels import check_classes
from dataloader.vision.index.layout import Label, Layout, find_layout
from dataloader.vision.index.places import Places, has_suffix
from dataloader.vision.index.shape import names_a_file
from dataloader.vision.index.table import OnBad, Table
from dataloader.vision.index.text import UNDECODED, Line, Text, bad_line

PathLike = str | os.PathLike[str]
ParseLine = Callable[[str], tuple[PathLike, Any] | None]

_HEAD = 200  # lines from which the layout is worked out


@dataclass(eq=False, repr=False)
class Index(Sequence[tuple[str, Any]]):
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

    @overload
    def __getitem__(self, row: int) -> tuple[str, Any]: ...
    @overload
    def __getitem__(self, row: slice) -> list[tuple[str, Any]]: ...
    def __getitem__(self, row: int | slice) -> tuple[str, Any] | list[tuple[str, Any]]:
        if isinstance(row, slice):
            return [self[at] for at in range(len(self))[row]]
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
    own_loading: bool = False,
) -> Index:
    """`parse` is the user's own way to read a line. If `on_bad` returns, its row is left out.

    With `own_loading`, the user's code gets a plain list's paths as they are listed.
    """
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
            paths.root = _find_root(places, paths)
            return Index(file, paths.root, paths, targets, lines, None, text.encoding)
        plan = partial(find_layout, file, *_head(text, places), places, label, names, header)
        read = partial(_read_table, text, places, own_loading)
        rows, late = read(plan(), on_bad, ())
        for error in late:
            on_bad(error)
        if late:
            rows, _ = read(plan(), lambda _: None, {error.line for error in late})
    rows.classes = rows.classes or names
    return rows


def _head(text: Text, places: Places) -> tuple[list[Line], str]:
    """The first lines that may be rows, and the comment above them."""
    head: list[Line] = []
    above = ""
    with closing(text.lines()) as lines:  # type: ignore[type-var]
        for number, line in lines:
            if not is_filler(line, places):
                head.append((number, line))
            elif not head and line.strip():
                above = line
            if len(head) == _HEAD:
                break
    _require_rows(text.file, head)
    return head, above


def _read_table(
    text: Text,
    places: Places,
    own_loading: bool,
    layout: Layout,
    on_bad: OnBad,
    without: Collection[int | None],
) -> tuple[Index, list[IndexFileError]]:
    """Also returns the faults that show only when all rows are known."""
    file, table = text.file, Table(text, layout, places, on_bad, without)
    table.read()
    paths, lines = table.paths, table.lines
    _require_rows(file, paths)
    late = [bad_line(file, *odd)] if (odd := layout.collector.odd_one()) else []
    targets, found = layout.collector.column(len(paths)), Places(_find_root(places, paths))
    if not (own_loading and is_classic(layout)):
        paths = _completed(file, paths, lines, found, late)
    if isinstance(targets, Paths):
        targets = _completed(file, targets, lines, found, late)
    paths.root = found.roots[0]
    rows = Index(file, paths.root, paths, targets, lines, layout.collector.classes, text.encoding)
    return rows, late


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


def _completed(
    file: str, paths: Paths, lines: Lines, places: Places, faults: list[IndexFileError]
) -> Paths:
    """With slashes for backslashes and the missing extensions, unless the files are so named."""
    sample = _sample(paths)
    if not any("\\" in path and places.has_exactly(path) for path in sample):
        paths.turn_backslashes()
    paths = _below_root(paths, places)
    if any(not places.has_exactly(path) and places.has(path) for path in _sample(paths)):
        listed, paths = paths, Paths()
        for row in range(len(listed)):
            (path,) = listed.as_listed([row])
            endings = [] if has_suffix(path) else sorted(places.endings(path))
            if len(endings) > 1 and endings[0]:
                problem = f"{path} exists as {' and '.join(endings)}: list it with its extension"
                faults.append(bad_line(file, lines[row], problem))
            paths.append(path + "".join(endings[:1]))
    paths.root = places.roots[0]
    return paths


def _below_root(paths: Paths, places: Places) -> Paths:
    """Places365 and others write "/a/b.jpg" for a path that starts from the root."""
    rooted = [path for path in _sample(paths) if path[:1] == "/"]
    if not any(places.has(path.lstrip("/")) for path in rooted):
        return paths
    if any(places.has_exactly(path) or places.endings(path) for path in rooted):
        return paths
    relative = Paths()
    for row in range(len(paths)):
        relative.append(paths.as_listed([row])[0].lstrip("/"))
    return relative
