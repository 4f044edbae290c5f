"""Reading one folder, file or list into an `Index`, with the class numbers of its other splits."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from dataloader.core.errors import IndexFileError, escaped
from dataloader.core.messages import Message, Option, set_message
from dataloader.index import folder, records
from dataloader.index.annotations import coco, objects, opening
from dataloader.index.annotations.collecting import Annotated, Request
from dataloader.index.boxes import BACKGROUND, BoxRows
from dataloader.index.columns import Labels, Lines, Paths
from dataloader.index.files import ImageFinder, sample, without_root_url
from dataloader.index.layout import find_layout
from dataloader.index.reading import Reading, parse_label
from dataloader.index.result import Index
from dataloader.index.siblings import earlier_splits
from dataloader.index.table import OnBad, RowCollector, TextRowCollector
from dataloader.index.text import ZERO_BYTE, Origin, Text
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.roots import Options, find_roots, open_index, require_fitting_options
from dataloader.storage.urls import is_url, shown

ParseLine = Callable[[str], tuple[str | os.PathLike[str], Any] | None]
NewTable = Callable[[OnBad, Collection[int | None]], RowCollector]

_PATH_COLUMN = "file_name"  # Hugging Face asks for this name in a folder's metadata.
_NOT_THE_METADATA = "To take the subfolders as classes instead, list them with `dataloader index`"


class Draft(NamedTuple):
    """A reading that may still be refused, unless another split settles the doubt."""

    rows: Index
    doubt: IndexFileError | None = None
    noted_classes: Sequence[str] = ()
    columns: Sequence[str] = ()
    is_numbered: bool = False  # If so, no other split decides the numbers of the classes.

    @classmethod
    def of(cls, found: Annotated) -> "Draft":
        return cls(found.rows, columns=[_PATH_COLUMN], is_numbered=found.is_numbered)

    def accepted(self) -> Index:
        if self.doubt is not None:
            raise self.doubt
        return self.rows


def raise_error(error: IndexFileError) -> None:
    raise error from None


def _ignore(error: IndexFileError) -> None:
    pass


@dataclass(frozen=True)
class Reader:
    how: Reading
    root: str | None = None
    encoding: str | None = None
    parse: ParseLine | None = None
    on_bad: OnBad = raise_error
    own_loading: bool = False
    options: Options = field(default=None, repr=False)

    def read(self, address: str) -> Index:
        """Read a folder or a file."""
        if os.path.isdir(address) and (metadata := folder.metadata_of(address)):
            return self._read_metadata(metadata)
        return self._numbered(address, self._draft(address))

    def _numbered(self, address: str, draft: Draft) -> Index:
        if draft.rows.classes is None or draft.is_numbered or self.how.classes is not None:
            return draft.accepted()
        known = self._noted_classes(draft) or self.earlier_classes(address, draft.rows.classes)
        if known and (draft.doubt or list(known) != draft.rows.classes):
            how = self.how._replace(known=[name for name in known if name != BACKGROUND])
            draft = replace(self, how=how, on_bad=_ignore)._draft(address)
        return draft.accepted()

    def read_rows(self, rows: Any) -> Index:
        """Read rows in memory."""
        source, roots = find_roots("", self.root or os.getcwd(), self.options, self.own_loading)
        images = ImageFinder(source, *roots)
        return self._read_records(records.in_memory(rows), images).accepted()

    def earlier_classes(self, address: str, own: Collection[str]) -> list[str]:
        """Return the classes of the split that comes before this one, if that lies beside it."""
        if is_url(address):
            return []
        split = os.path.dirname(address) if folder.is_metadata(address) else address
        for sibling in earlier_splits(split):
            try:
                theirs = self._classes_at(sibling.path)
            except (ValueError, OSError) as error:
                if not sibling.is_named_alike:
                    continue
                raise Origin(address).refusal(
                    Message(
                        f"its classes need the numbers that they have in {sibling.path}, which "
                        "cannot be read with the same options. Open that first, and pass its "
                        "classes as ",
                        Option("classes"),
                        ". The cause is: ",
                        error,
                    )
                ) from None
            if theirs and (sibling.is_named_alike or set(own) <= set(theirs)):
                return theirs
        return []

    def _classes_at(self, path: str) -> list[str] | None:
        if not os.path.isdir(path) or folder.metadata_of(path) or self._wants_boxes:
            # A bad row may be one that other options make a class of.
            on_bad = raise_error if self.on_bad is raise_error else _ignore
            return replace(self, on_bad=on_bad).read(path).classes
        names = folder.classes_in(path)
        return names and folder.after(self.earlier_classes(path, names), names)

    def _noted_classes(self, draft: Draft) -> Sequence[str]:
        """The user may have asked for another column than the one that the notes are about."""
        asked = parse_label(self.how.label)
        if asked.columns and set(draft.noted_classes).isdisjoint(draft.rows.classes or ()):
            return ()
        return draft.noted_classes

    def _read_metadata(self, file: str) -> Index:
        home = os.path.dirname(file)
        reader = replace(self, root=self.root or home)
        subfolders = folder.classes_in(home)
        other_way = f". {_NOT_THE_METADATA}" if subfolders else ""
        try:
            draft = reader._draft(file)
            index = reader._numbered(file, draft)
        except IndexFileError as error:
            set_message(error, Message(error, f". This file is its folder's index{other_way}"))
            raise
        is_local = index._source is LOCAL_FILES and not self.own_loading
        if is_local and not any(map(os.path.exists, sample(index.paths))):
            raise Origin(file).refusal(
                Message(
                    f"this is its folder's index, but images such as {index.paths[0]} do not "
                    "exist. Pass ",
                    Option("root"),
                    f" if they lie elsewhere{other_way}",
                )
            )
        splits = folder.splits_among(subfolders)
        if len(splits) > 1 and _lists_several(index, splits):
            raise Origin(file).refusal(
                f"it lists the splits {splits} together. Open this file itself, and not its "
                "folder, and take one split's rows with select"
            )
        has_named_label = parse_label(self.how.label).columns or index.targets is None
        if len(subfolders) > 1 and not has_named_label and _PATH_COLUMN not in draft.columns:
            raise Origin(file).refusal(
                f"without a column {_PATH_COLUMN!r}, this may be its folder's index or not. If it "
                f"is, open this file itself{other_way}"
            )
        return index

    def _draft(self, address: str) -> Draft:
        if os.path.isdir(address):
            return self._read_folder(address)
        require_fitting_options([address, self.root or address], self.options)
        with open_index(address, self.options) as raw:
            source, roots = find_roots(address, self.root, self.options, self.own_loading)
            images = ImageFinder(source, *dict.fromkeys(roots))
            text = Text(shown(address), raw, self.encoding)
            if self.parse is not None:
                return Draft(_parse_each(text, images, self.parse))
            draft = self._read_text(text, images)
        draft.rows.encoding = text.encoding
        return draft._replace(noted_classes=text.notes.classes)

    @property
    def _wants_boxes(self) -> bool:
        return parse_label(self.how.label).kind == "boxes" and self.how.missing is None

    def _request(self, origin: Origin, images: ImageFinder) -> Request:
        return Request(origin, images, self.how, self.on_bad, self.encoding)

    def _read_text(self, text: Text, images: ImageFinder) -> Draft:
        request = self._request(text, images)
        has_root = self.root is not None or images.source is not LOCAL_FILES
        if self._wants_boxes and (found := opening.of_whole_file(text, request, has_root)):
            return Draft.of(found)
        if not self._wants_boxes and coco.looks_like_coco(text):
            raise text.refusal(Message("this is COCO's format, so pass ", Option("label", "boxes")))
        rows = records.in_json(text)
        if rows is not None:
            return self._read_records(rows, images)

        def read_paths() -> Index:
            return self._read_table(partial(_text_table, text, images, Reading(None))).rows

        if self._wants_boxes and (found := opening.of_lines(text, request, has_root, read_paths)):
            return Draft.of(found)
        return self._read_table(partial(_text_table, text, images, self.how))

    def _read_records(self, rows: records.Records, images: ImageFinder) -> Draft:
        if self._wants_boxes and objects.are_in(rows):
            return Draft.of(objects.read(rows, self._request(rows.origin, images)))
        return self._read_table(partial(records.table, rows, images, self.how))

    def _read_folder(self, path: str) -> Draft:
        has_idle_encoding = self.encoding is not None and not self._wants_boxes
        if self.parse is not None or self.how.header is not None or has_idle_encoding:
            raise ValueError("parse_line, header and encoding are only for a text file")
        if self.root is not None or self.how.missing is not None:
            raise ValueError(escaped(f"{path} is a folder, so leave out root and missing"))
        origin = Origin(path, "image")
        if self._wants_boxes:
            return Draft.of(opening.of_folder(self._request(origin, ImageFinder(LOCAL_FILES))))
        found = folder.read_folder(origin, self.how)
        index = Index(
            file=path,
            root=path,
            paths=found.paths,
            targets=found.targets,
            lines=range(len(found.paths)),
            classes=found.classes,
            _unit=origin.unit,
            _source=LOCAL_FILES,
        )
        return Draft(index, None if found.doubt is None else origin.refusal(found.doubt))

    def _read_table(self, new_table: NewTable) -> Draft:
        table = new_table(self.on_bad, ())
        errors = table.read(self.own_loading)
        if errors:
            for error in errors:
                self.on_bad(error)
            # A row cannot be taken out of the columns, so the file is read again without these.
            table = new_table(_ignore, {error.line for error in errors})
            table.read(self.own_loading)
        origin = table.origin
        layout = table.layout
        targets = table.targets
        paths = without_root_url(table.paths)
        index = Index(
            file=origin.file,
            root=paths.root,
            paths=paths,
            targets=without_root_url(targets) if type(targets) is Paths else targets,
            lines=table.lines,
            classes=layout.labels.classes or self.how.classes,
            _unit=origin.unit,
            _source=table.images.source,
            _has_tags=layout.kind == "tags",
        )
        if isinstance(layout.labels, BoxRows):
            first_rows, boxes = layout.labels.by_image(paths, targets, origin, table.images.source)
            index = replace(index._select(first_rows), targets=boxes)
        problem = layout.doubt(targets, origin.unit)
        doubt = None if problem is None else origin.refusal(problem)
        return Draft(index, doubt, columns=layout.names)


def _lists_several(index: Index, subfolders: list[str]) -> bool:
    starts = [os.path.join(index.root, name, "") for name in subfolders]
    paths = list(map(os.path.normpath, index.paths))
    return sum(any(path.startswith(start) for path in paths) for start in starts) > 1


def _text_table(
    text: Text, images: ImageFinder, how: Reading, on_bad: OnBad, skip: Collection[int | None]
) -> RowCollector:
    layout = find_layout(text, images, how)
    return TextRowCollector(origin=text, images=images, layout=layout, on_bad=on_bad, skip=skip)


def _parse_each(text: Text, images: ImageFinder, parse: ParseLine) -> Index:
    paths = Paths()
    labels = Labels()
    lines = Lines()
    for number, line in text.lines():
        if "\0" in line:
            raise text.error(number, ZERO_BYTE)
        try:
            if number <= text.notes.lines or not line.strip() or (row := parse(line)) is None:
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
    paths.root = images.best_root(paths, text)
    return Index(
        file=text.file,
        root=paths.root,
        paths=paths,
        targets=labels.column(len(paths)),
        lines=lines,
        encoding=text.encoding,
        _source=images.source,
    )
