"""Reading a text file that lists images and their labels.

`text` decodes the file. From its first lines, `dialect` works out how rows are split and `layout`
where the labels are. `table` then reads every row, and `files` finds the images in their source.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dataloader.core.errors import IndexFileError, escaped, warn
from dataloader.core.options import check_choice
from dataloader.vision.columns import Labels, Lines, Paths, Rows, label_at
from dataloader.vision.index.dialect import names_a_file
from dataloader.vision.index.fields import parse_line
from dataloader.vision.index.files import ImageFinder, first_url, without_root_url
from dataloader.vision.index.labels import Missing, check_classes, check_missing
from dataloader.vision.index.layout import Label, find_layout
from dataloader.vision.index.table import OnBad, Table
from dataloader.vision.index.text import Text, is_garbled
from dataloader.vision.sources import Source
from dataloader.vision.sources.roots import Options, find_roots, open_index, require_fitting_options
from dataloader.vision.storage.urls import as_address, server_of, shown

__all__ = ["Index", "Label", "Missing", "PathLike", "parse_line", "read_index", "read_rows"]

PathLike = str | os.PathLike[str]
ParseLine = Callable[[str], tuple[PathLike, Any] | None]


@dataclass(eq=False, repr=False)
class Index(Rows[tuple[str, Any]]):
    """The rows of an index file. `index[i]` is `(path, label)`."""

    file: str
    root: str
    paths: Sequence[str]  # The paths are absolute.
    targets: Any  # This is an array with an entry for each row, a sequence of strings, or None.
    lines: Sequence[int]  # Each row came from this line of the file.
    classes: list[str] | None = None  # These are the labels' names, if they have any.
    encoding: str = "utf-8"

    def __len__(self) -> int:
        return len(self.paths)

    def _row(self, row: int) -> tuple[str, Any]:
        return self.paths[row], label_at(self.targets, row)

    def __repr__(self) -> str:
        return f"<index of {len(self)} images from {self.file}>"


def read_index(
    index: PathLike,
    root: PathLike | None = None,
    *,
    label: Label = "auto",
    classes: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    missing: Missing = None,
    storage_options: Options = None,
) -> Index:
    """Read a file that lists images and their labels, in whichever dialect it has.

    Args:
        index: The text file, or its URL.
        root: The folder, zip file, tar file or URL that paths are relative to. By default it is
            the index file's folder, or the working directory if the images are there instead.
        label: "auto", "int", "float", "vector", "class", "text", "image" or None. Or a column's
            name or number, a list of those, or a column and a kind as in "caption:text".
        classes: The class names in their order, such as another split's `.classes`.
        header: Whether the rows follow a header, where that cannot be seen.
        encoding: The file's encoding, where that cannot be seen.
        missing: The number, or the class name, that a blank label cell stands for.
        storage_options: What fsspec needs for a URL, such as credentials.
    """
    options = label, classes, header, encoding
    return read_rows(index, root, *options, missing=missing, storage_options=storage_options)[0]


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
    missing: Missing = None,
    storage_options: Options = None,
) -> tuple[Index, Source]:
    """`parse` is the user's own way to read a line. If `on_bad` returns, its row is left out.

    With `own_loading`, the user's code gets a plain list's paths as they are listed.
    """
    address, names = as_address(index), check_classes(classes)
    check_choice("header", header, (None, True, False))
    if parse is not None and (label != "auto" or names is not None or header is not None):
        raise ValueError("parse_line reads the rows itself, so leave out label, classes and header")
    if (missing := check_missing(missing)) is not None and parse is not None:
        raise ValueError("parse_line reads the labels itself, so leave out missing")
    file, root = shown(address), None if root is None else as_address(root)
    require_fitting_options([address, root or address], storage_options)
    with open_index(address, storage_options) as raw:
        source, roots = find_roots(address, root, storage_options, own_loading)
        images = ImageFinder(source, *dict.fromkeys(roots))
        text = Text(file, raw, encoding, partial(names_a_file, images))
        if parse is not None:
            return _parse_each(text, images, parse), source
        new_layout = partial(find_layout, text, images, label, names, header, missing)
        table = Table(text, images, new_layout(), on_bad)
        if errors := table.read(own_loading):
            for error in errors:
                on_bad(error)
            # A row cannot be taken out of the columns, so the file is read again without these.
            table = Table(text, images, new_layout(), lambda _: None, {e.line for e in errors})
            table.read(own_loading)
    for doubt in table.layout.doubts():
        warn(escaped(f"{file}: {doubt}"))
    paths, names = without_root_url(table.paths), table.layout.labels.classes or names
    targets = without_root_url(table.targets) if type(table.targets) is Paths else table.targets
    return Index(file, paths.root, paths, targets, table.lines, names, text.encoding), source


def refuse_other_urls(index: Index) -> None:
    """Loading such a row would report a missing file, and show any secret in its query."""
    if isinstance(index.paths, Paths) and (row := first_url(index.paths)) is not None:
        url, line = shown(index.paths.as_listed([row])[0]), index.lines[row]
        raise IndexFileError(
            f"{index.file}, line {line}: {url} is a URL. Pass the start that all rows share, as in "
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
