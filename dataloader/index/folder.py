"""Listing the images in a folder, whose subfolders are classes."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from dataloader.core.messages import Message, Option
from dataloader.core.rows import Strings
from dataloader.index.columns import Paths
from dataloader.index.doubts import second_spellings
from dataloader.index.files import has_suffix
from dataloader.index.labels import Classes, Numbers, Texts, in_order
from dataloader.index.reading import Reading
from dataloader.index.split_names import split_in, without_split
from dataloader.index.text import Origin

_METADATA = ("metadata.jsonl", "metadata.csv")  # Hugging Face gives a folder's index these names.
_HOLDS_IMAGES = re.compile(r"(?i)(jpeg)?images|imgs?")
_HOLDS_LABELS = re.compile(r"(?i)masks?|labels?|annotations?|gt|segmentation\w*")


class FolderRows(NamedTuple):
    paths: Paths
    targets: Any
    classes: list[str] | None
    doubt: Message | None


def is_metadata(path: str) -> bool:
    return os.path.basename(path).lower() in _METADATA


def metadata_of(folder: str) -> str | None:
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if is_metadata(name))
    found = list(filter(os.path.isfile, paths))
    if len(found) > 1:
        raise Origin(folder).refusal(f"either {' or '.join(_METADATA)} may be its index. Name one")
    return found[0] if found else None


def visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = (each for each in entries if each.name[0] != "." and each.name != "__MACOSX")
        return sorted(shown, key=lambda entry: entry.name)


def files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link leads back to a folder above.
        return
    for entry in visible(folder):
        yield from files_below(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def classes_in(folder: str) -> list[str]:
    """Return the subfolders that have images, without listing all of those."""
    paths = {name: os.path.join(folder, name) for name in subfolders(folder)}
    return [name for name, path in paths.items() if any(map(has_suffix, files_below(path)))]


def after(known: Sequence[str], names: Collection[str]) -> list[str]:
    """Put the names that are new after those that have their numbers."""
    return [*known, *in_order(set(names).difference(known))]


def read_folder(origin: Origin, how: Reading) -> FolderRows:
    """The rows are in the order of torchvision's `ImageFolder`."""
    folder = origin.file
    start = len(os.path.join(origin.file, ""))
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
            raise origin.error(row, Message(f"{path}: ", error)) from None
        paths.append(path)
    if os.sep != "/":  # A checkpoint knows the list by these bytes, on any system.
        paths.turn_backslashes()
    targets = labels.column(len(paths))
    doubt = None
    if isinstance(labels, Classes):
        doubt = doubt_about_classes(folder, set(map(_class_of, found)), how)
    return FolderRows(
        paths=paths, targets=targets, classes=labels.classes or how.classes, doubt=doubt
    )


def doubt_about_classes(
    folder: str, names: Collection[str], how: Reading, but: str = ""
) -> Message | None:
    """Say what speaks against taking the subfolders with these names as the classes.

    The subfolder `but` is known to be no class.
    """
    if how.classes is not None:
        return None
    if how.label == "auto" and (problem := _no_classes(folder, sorted(names))):
        return Message(problem, ". If they really are classes, pass ", Option("label", "class"))
    numbered = {*names, *how.known, but}
    for entry in visible(folder):
        if entry.is_dir() and entry.name not in numbered:
            return Message(
                f"the subfolder {entry.name} is empty of images, so it may be a class or not, and "
                "that decides the numbers of the others. Remove it, or list the classes in ",
                Option("classes"),
            )
    # Folders that differ only in spelling were made on purpose, but not so across two splits.
    new = dict.fromkeys(sorted(set(names).difference(how.known)))
    return second_spellings(new, how.known, "") if how.known else None


def splits_among(names: Collection[str]) -> list[str]:
    """Return the names of these folders that look like the splits of one dataset."""
    families: dict[str, dict[str, str]] = {}  # Each has the folder of each of its splits.
    for name in names:
        split = split_in(name)
        if split is not None:
            families.setdefault(without_split(name), {})[split] = name
    # "train" may be the vehicle, and ImageNet has "bullet train" and "test tube".
    found = (splits for splits in families.values() if len(splits) > 1 or len(names) == 1)
    return sorted(next(found, {}).values())


def subfolders(folder: str) -> list[str]:
    return [entry.name for entry in visible(folder) if entry.is_dir()]


def _no_classes(folder: str, names: list[str]) -> str | Message | None:
    splits = splits_among(names)
    if splits:
        return f"its subfolders {splits} look like splits. Open each of them by itself"
    for name in names:
        splits = splits_among(subfolders(os.path.join(folder, name)))
        if len(splits) > 1:
            return (
                f"its subfolder {name} holds the splits {splits}, which would be mixed. Open one "
                "split, or a list of its images"
            )
    others = [name for name in names if not _HOLDS_IMAGES.fullmatch(name)]
    if len(others) < len(names) and all(map(_HOLDS_LABELS.fullmatch, others)):
        return Message(
            f"its subfolders {names} do not look like classes. Open the file that lists the "
            "labels, or pass ",
            Option("label", None),
            " to take the images alone",
        )
    return None


def _class_of(path: str) -> str:
    name, separator, _ = path.partition(os.sep)
    return name if separator else ""


def _collector(origin: Origin, how: Reading) -> Texts | Classes | Numbers:
    if how.label in (None, "none", "text"):
        return Texts(Strings() if how.label == "text" else None)
    if how.label in ("auto", "class"):
        return Classes(how.classes, None, how.known)
    if how.label in ("int", "float"):
        return Numbers(str(how.label), None, how.classes, None)
    raise ValueError(
        f"the labels in {origin.file} are the names of its subfolders, so label must be 'class', "
        f"'int', 'float', 'text' or None, and not {how.label!r}"
    )


def _in_subfolders(origin: Origin, found: list[str], how: Reading) -> list[str]:
    labelled = list(filter(_class_of, found))
    loose = len(found) - len(labelled)
    wants_subfolders = how.label != "auto" or how.classes is not None
    if loose and not (wants_subfolders and labelled):
        problem = Message(
            f"{loose:,} of {len(found):,} images, such as {found[0]}, are in no subfolder, and so "
            "have no class. To take all images without labels, pass ",
            Option("label", None),
        )
        if labelled:
            problem = Message(problem, ". To leave those out, pass ", Option("label", "class"))
        raise origin.refusal(problem)
    return labelled
