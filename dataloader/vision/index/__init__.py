"""Reading what lists images and their labels: a text file, rows in memory, or a folder.

`text` decodes a file. From its first lines, `dialect` works out how rows are split and `layout`
where the labels are. `table` then reads every row, and `files` finds the images in their source.
Rows that are already split, as in a list, a DataFrame or JSON Lines, go through `records`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.errors import IndexFileError, escaped, warn
from dataloader.core.options import check_choice
from dataloader.vision.columns import Labels, Lines, Paths, Rows, label_at, select
from dataloader.vision.index import records
from dataloader.vision.index.boxes import BoxRows
from dataloader.vision.index.dialect import names_a_file
from dataloader.vision.index.fields import parse_line
from dataloader.vision.index.files import ImageFinder, first_url, without_root_url
from dataloader.vision.index.folder import read_folder
from dataloader.vision.index.labels import Missing, check_classes, check_missing
from dataloader.vision.index.layout import Label, Reading, find_layout
from dataloader.vision.index.table import OnBad, Table, TextTable
from dataloader.vision.index.text import Origin, Text, is_garbled
from dataloader.vision.sources import Source
from dataloader.vision.sources.folder import LOCAL_FILES
from dataloader.vision.sources.roots import Options, find_roots, open_index, require_fitting_options
from dataloader.vision.storage.urls import as_address, server_of, shown

__all__ = [
    "Index",
    "Label",
    "Listing",
    "Missing",
    "PathLike",
    "parse_line",
    "read_index",
    "read_rows",
]

PathLike = str | os.PathLike[str]
Listing = PathLike | Iterable[Any]  # This is a file, a folder, rows or a DataFrame.
ParseLine = Callable[[str], tuple[PathLike, Any] | None]
NewTable = Callable[[OnBad, Collection[int | None]], Table]


@dataclass(eq=False, repr=False)
class Index(Rows[tuple[str, Any]]):
    """The rows of an index file. `index[i]` is `(path, label)`."""

    file: str
    root: str
    paths: Sequence[str]  # The paths are absolute.
    targets: Any  # This has a label for each row, or is None.
    lines: Sequence[int]  # Each row came from this line of the file, or this row of a list.
    classes: list[str] | None = None  # These are the labels' names, if they have any.
    encoding: str = "utf-8"
    _unit: str = "line"
    _source: Source | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def _row(self, row: int) -> tuple[str, Any]:
        return self.paths[row], label_at(self.targets, row)

    def __repr__(self) -> str:
        return f"<index of {len(self)} images from {self.file}>"

    def __getstate__(self) -> dict[str, Any]:
        """The source may hold credentials, which a saved index must not."""
        return {name: value for name, value in vars(self).items() if name != "_source"}

    def _place(self, row: int) -> str:
        return f"{self.file}, {self._unit} {self.lines[row]}"

    def _select(self, rows: NDArray[np.int64]) -> "Index":
        paths, targets, lines = (select(c, rows) for c in (self.paths, self.targets, self.lines))
        return replace(self, paths=paths, targets=targets, lines=lines)


def read_index(
    index: Listing,
    root: PathLike | None = None,
    *,
    label: Label = "auto",
    classes: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    missing: Missing = None,
    storage_options: Options = None,
) -> Index:
    """Read a list of images and their labels, in whichever form it has.

    Args:
        index: A text or JSON Lines file, or its URL. Or a folder, a DataFrame, or a sequence of
            paths, of `(path, label)` or of dicts.
        root: The folder, zip file, tar file or URL that paths are relative to. By default it is
            the index file's folder, or the working directory if the images are there instead.
        label: "auto", "int", "float", "vector", "class", "text", "image", "boxes" or None. Or a
            column's name or number, a list of those, or a column and a kind as in "caption:text".
        classes: The class names in their order, such as another split's `.classes`.
        header: Whether the rows follow a header, where that cannot be seen.
        encoding: The file's encoding, where that cannot be seen.
        missing: The number, or the class name, that a blank label cell stands for.
        storage_options: What fsspec needs for a URL, such as credentials.

    Returns:
        A sequence of `(path, label)`. It also has the attributes `paths`, `targets`, `classes`,
        `lines`, `root`, `file` and `encoding`.
    """
    options = label, classes, header, encoding
    return read_rows(index, root, *options, missing=missing, storage_options=storage_options)[0]


def _raise(error: IndexFileError) -> None:
    raise error from None


def read_rows(
    index: Listing,
    root: PathLike | None,
    label: Label,
    classes: Sequence[str] | None,
    header: bool | None,
    encoding: str | None,
    parse: ParseLine | None = None,
    on_bad: OnBad = _raise,
    own_loading: bool = False,
    missing: Missing = None,
    storage_options: Options = None,
) -> tuple[Index, Source]:
    """`parse` is the user's own way to read a line. If `on_bad` returns, its row is left out.

    With `own_loading`, the user's code gets a plain list's paths as they are listed.
    """
    check_choice("header", header, (None, True, False))
    how = Reading(label, check_classes(classes), header, check_missing(missing))
    if parse is not None and (label != "auto" or how.classes is not None or header is not None):
        raise ValueError("parse_line reads the rows itself, so leave out label, classes and header")
    if how.missing is not None and parse is not None:
        raise ValueError("parse_line reads the labels itself, so leave out missing")
    if not isinstance(root, str | bytes | os.PathLike | None):
        raise TypeError(
            f"root must be a path, not a {type(root).__name__}. For labels, pass zip(paths, labels)"
        )
    root = None if root is None else as_address(root)
    address = as_address(index) if isinstance(index, str | bytes | os.PathLike) else None
    if address is None or os.path.isdir(address):
        if parse is not None or header is not None or encoding is not None:
            raise ValueError("parse_line, header and encoding are only for a text file")
        if isinstance(index, Index):
            return _as_read(index, root, how, storage_options, own_loading)
        if address is not None:
            return _read_folder(address, root, how), LOCAL_FILES
        source, roots = find_roots("", root or os.getcwd(), storage_options, own_loading)
        new_table = partial(
            records.table, records.in_memory(index), ImageFinder(source, *roots), how
        )
        return _read(new_table, how, on_bad, own_loading), source

    require_fitting_options([address, root or address], storage_options)
    with open_index(address, storage_options) as raw:
        source, roots = find_roots(address, root, storage_options, own_loading)
        images = ImageFinder(source, *dict.fromkeys(roots))
        text = Text(shown(address), raw, encoding, partial(names_a_file, images))
        if parse is not None:
            return _parse_each(text, images, parse), source
        if records.is_json_lines(text):
            new_table = partial(records.table, records.json_lines(text), images, how)
        else:
            new_table = partial(_text_table, text, images, how)
        return replace(_read(new_table, how, on_bad, own_loading), encoding=text.encoding), source


def _text_table(
    text: Text, images: ImageFinder, how: Reading, on_bad: OnBad, skip: Collection[int | None]
) -> Table:
    return TextTable(text, images, find_layout(text, images, how), on_bad, skip)


def _read(new_table: NewTable, how: Reading, on_bad: OnBad, own_loading: bool) -> Index:
    table = new_table(on_bad, ())
    if errors := table.read(own_loading):
        for error in errors:
            on_bad(error)
        # A row cannot be taken out of the columns, so the file is read again without these.
        table = new_table(lambda _: None, {error.line for error in errors})
        table.read(own_loading)
    origin, labels, lines = table.origin, table.layout.labels, table.lines
    paths, names = without_root_url(table.paths), labels.classes or how.classes
    targets = without_root_url(table.targets) if type(table.targets) is Paths else table.targets
    index = Index(origin.file, paths.root, paths, targets, lines, names, _unit=origin.unit)
    if isinstance(labels, BoxRows):
        first_rows, boxes = labels.by_image(paths, table.targets, origin)
        index = replace(index._select(first_rows), targets=boxes)
    for doubt in table.layout.doubts(origin.unit):
        warn(escaped(f"{origin.file}: {doubt}"))
    return replace(index, _source=table.images.source)


def _read_folder(folder: str, root: str | None, how: Reading) -> Index:
    if root is not None or how.missing is not None:
        raise ValueError(f"{folder} is a folder, so leave out root and missing")
    paths, targets, names = read_folder(Origin(folder, "image"), how)
    return Index(folder, folder, paths, targets, range(len(paths)), names, _unit="image")


def _as_read(
    index: Index, root: str | None, how: Reading, options: Options, own_loading: bool
) -> tuple[Index, Source]:
    """The result has labels of its own, since users change a dataset's in place."""
    if how.label != "auto" or how.missing is not None or how.classes not in (None, index.classes):
        raise ValueError("these rows have been read, so pass label, classes and missing there")
    if root is not None and shown(root).rstrip("/") != index.root:
        raise ValueError(f"these rows have been read with the root {index.root}: pass root there")
    source = index._source
    if source is None or options is not None:
        source = find_roots("", root or index.root, options, own_loading)[0]
    targets = index.targets.copy() if hasattr(index.targets, "copy") else index.targets
    return replace(index, targets=targets, classes=index.classes and [*index.classes]), source


def refuse_other_urls(index: Index) -> None:
    """Loading such a row would report a missing file, and show any secret in its query."""
    if isinstance(index.paths, Paths) and (row := first_url(index.paths)) is not None:
        url, line = shown(index.paths.as_listed([row])[0]), index.lines[row]
        raise IndexFileError(
            f"{index._place(row)}: {url} is a URL. Pass the start that all rows share, as in "
            f"root={'://'.join(server_of(url))!r}. A query can stand only in the root",
            index_file=index.file,
            line=line,
        )


def _parse_each(text: Text, images: ImageFinder, parse: ParseLine) -> Index:
    paths, labels, lines = Paths(), Labels(), Lines()
    for number, line in text.lines():
        if is_garbled(line):
            raise text.error(number, text.wrong_encoding)
        try:
            if not line.strip() or (row := parse(line)) is None:
                continue
            if not isinstance(row, tuple | list) or len(row) != 2:
                raise TypeError(f"parse_line must return (path, label) or None, not {row!r}")
            paths.append(os.fspath(row[0]))
            labels.append(row[1])
        except Exception as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise text.error(number, cause, line) from error
        lines.append(number)
    text.require_rows(paths)
    paths.root, targets = images.best_root(paths), labels.column(len(paths))
    return Index(text.file, paths.root, paths, targets, lines, None, text.encoding)
