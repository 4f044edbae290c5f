"""Listing the images in a folder, whose subfolders are classes."""

import os
from collections.abc import Iterator
from typing import Any

from dataloader.core.errors import IndexFileError, escaped, warn
from dataloader.vision.columns import Paths, Strings
from dataloader.vision.index.files import has_suffix
from dataloader.vision.index.labels import Classes, Numbers, Texts
from dataloader.vision.index.layout import Reading
from dataloader.vision.index.text import Origin


def visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = (each for each in entries if each.name[0] != "." and each.name != "__MACOSX")
        return sorted(shown, key=lambda entry: entry.name)


def files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link leads back to a folder above.
        return
    for entry in visible(folder):
        yield from files_below(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def read_folder(origin: Origin, how: Reading) -> tuple[Paths, Any, list[str] | None]:
    """Return the paths, the labels and the classes, in the order of torchvision's `ImageFolder`."""
    folder, start = origin.file, len(os.path.join(origin.file, ""))
    images = (path[start:] for path in files_below(folder) if has_suffix(path))
    found = sorted(images, key=lambda path: (_class_of(path), *os.path.split(path)))
    origin.require_rows(found)
    is_flat = not _class_of(found[-1]) and how.label == "auto" and how.classes is None
    labels = Texts(None) if is_flat else _collector(origin, how)
    if not is_flat and how.label not in (None, "none"):
        found = _in_subfolders(origin, found, how)
    paths = Paths()
    paths.root = folder
    for row, path in enumerate(found):
        try:
            labels.add([_class_of(path)], row)
        except ValueError as error:
            raise origin.error(row, f"{path}: {error}") from None
        paths.append(path)
    return paths, labels.column(len(paths)), labels.classes or how.classes


def _class_of(path: str) -> str:
    name, separator, _ = path.partition(os.sep)
    return name if separator else ""


def _collector(origin: Origin, how: Reading) -> Texts | Classes | Numbers:
    if how.label in (None, "none", "text"):
        return Texts(Strings() if how.label == "text" else None)
    if how.label in ("auto", "class"):
        return Classes(how.classes, None)
    if how.label in ("int", "float"):
        return Numbers(str(how.label), None, how.classes, None)
    raise ValueError(
        f"the labels in {origin.file} are the names of its subfolders, so label must be 'class', "
        f"'int', 'float', 'text' or None, and not {how.label!r}"
    )


def _in_subfolders(origin: Origin, found: list[str], how: Reading) -> list[str]:
    folder, labelled = origin.file, list(filter(_class_of, found))
    if loose := len(found) - len(labelled):
        problem = f"{folder}: {loose:,} of {len(found):,} images, such as {found[0]}, are in no "
        problem += "subfolder, and so have no class"
        cure = "To take all images without labels, pass label=None"
        if loose >= len(labelled):
            raise IndexFileError(f"{problem}. {cure}", index_file=folder)
        warn(escaped(f"{problem}. They are left out. {cure}"))
    names = set(map(_class_of, labelled))
    empty = [each.name for each in visible(folder) if each.is_dir() and each.name not in names]
    if empty and how.label in ("auto", "class") and how.classes is None:
        warn(
            escaped(f"{folder}: {empty[0]} holds no images, so it is no class. ")
            + "To keep the numbers that the classes have elsewhere, pass classes="
        )
    return labelled
