"""Reading what lists images and their labels: a text file, rows in memory, or a folder.

`text` decodes a file. From its first lines, `dialect` works out how rows are split, with the help
of `splitters`, `titles` and `path_column`. `layout` works out what the labels are, with the help of
`label_columns` and `label_kinds`. `table` then reads every row, and `files` finds the images in
their source. Rows that are already split, as in a list, a DataFrame or JSON, go through `records`.
`annotations` has the formats in which tools write boxes.
`reader` runs these steps, and refuses a reading against which `doubts` finds a sign.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dataloader.core.errors import IndexFileError
from dataloader.core.messages import Message, Option
from dataloader.core.options import check_choice
from dataloader.index.columns import Paths
from dataloader.index.files import first_url
from dataloader.index.labels import Missing, check_classes, check_missing
from dataloader.index.reader import ParseLine, Reader, raise_error
from dataloader.index.reading import Label, Reading
from dataloader.index.result import Index
from dataloader.index.table import OnBad
from dataloader.storage.roots import Options, find_roots
from dataloader.storage.source import Source
from dataloader.storage.urls import as_address, server_of, shown

PathLike = str | os.PathLike[str]
Listing = PathLike | Iterable[Any]  # This is a file, a folder, rows or a DataFrame.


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
        index: A text or JSON file, or its URL. Or a folder, a DataFrame, or a sequence of
            paths, of `(path, label)` or of dicts.
        root: The folder, zip file, tar file or URL that paths are relative to. By default it is
            the index file's folder, or the working directory if the images are there instead.
        label: "auto", "int", "float", "vector", "class", "tags", "text", "image", "boxes" or None.
            Or the form of boxes: "xyxy", "xywh" or "cxcywh". Or a column's name or number, a list
            of those, or a column and a kind as in "caption:text".
        classes: The class names in their order, such as another split's `.classes`.
        header: Whether the rows follow a header, where that cannot be seen.
        encoding: The file's encoding, if it is not UTF-8 and has no byte order mark.
        missing: The number, class name or text that a blank label cell stands for.
        storage_options: What fsspec needs for a URL, such as credentials.

    Returns:
        A sequence of `(path, label)`. It also has the attributes `paths`, `targets`, `classes`,
        `lines`, `root`, `file` and `encoding`.
    """
    rows, _ = read_rows(
        index,
        root,
        label=label,
        classes=classes,
        header=header,
        encoding=encoding,
        missing=missing,
        storage_options=storage_options,
    )
    return rows


def read_rows(
    index: Listing,
    root: PathLike | None,
    *,
    label: Label,
    classes: Sequence[str] | None,
    header: bool | None,
    encoding: str | None,
    parse: ParseLine | None = None,
    on_bad: OnBad = raise_error,
    own_loading: bool = False,
    missing: Missing = None,
    storage_options: Options = None,
) -> tuple[Index, Source]:
    """`parse` is the user's own way to read a line. If `on_bad` returns, its row is left out.

    With `own_loading`, the user's code gets a plain list's paths as they are listed.
    """
    check_choice("header", header, (None, True, False))
    how = Reading(
        label=label, classes=check_classes(classes), header=header, missing=check_missing(missing)
    )
    if parse is not None and (label != "auto" or how.classes is not None or header is not None):
        raise ValueError("parse_line reads the rows itself, so leave out label, classes and header")
    if how.missing is not None and parse is not None:
        raise ValueError("parse_line reads the labels itself, so leave out missing")
    if not isinstance(root, str | bytes | os.PathLike | None):
        raise TypeError(
            f"root must be a path, not a {type(root).__name__}. For labels, pass zip(paths, labels)"
        )
    root = None if root is None else as_address(root)
    reader = Reader(
        how=how,
        root=root,
        encoding=encoding,
        parse=parse,
        on_bad=on_bad,
        own_loading=own_loading,
        options=storage_options,
    )
    if isinstance(index, str | bytes | os.PathLike):
        rows = reader.read(as_address(index))
    elif parse is not None or header is not None or encoding is not None:
        raise ValueError("parse_line, header and encoding are only for a text file")
    elif isinstance(index, Index):
        return _as_read(index, root, how, storage_options, own_loading)
    else:
        rows = reader.read_rows(index)
    assert rows._source is not None
    return rows, rows._source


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
        url = shown(index.paths.as_listed([row])[0])
        line = index.lines[row]
        raise IndexFileError(
            Message(
                f"{index._place(row)}: {url} is a URL. Pass the start that all rows share, as in ",
                Option("root", "://".join(server_of(url))),
                ". A query can stand only in the root",
            ),
            index_file=index.file,
            line=line,
        )
