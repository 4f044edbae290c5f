"""Write index files for a folder with one subfolder for each class, or split an index file."""

import argparse
import os
import random
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import numpy as np

from dataloader.cli import inputs
from dataloader.cli.clean import write_some_rows
from dataloader.cli.common import Findings
from dataloader.cli.output import (
    as_table,
    listed,
    refuse_to_overwrite,
    relative_path,
    replacing,
    sync,
    write_list,
)
from dataloader.core.messages import Option, option_error
from dataloader.core.progress import progress
from dataloader.index.columns import Paths
from dataloader.index.files import has_suffix
from dataloader.index.folder import after, doubt_about_classes, files_below, visible
from dataloader.index.labels import check_classes
from dataloader.index.read import read_rows
from dataloader.index.reader import Reader
from dataloader.index.reading import Reading
from dataloader.index.splitting import image_groups, split_rows
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.urls import is_url


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER|INDEX")
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="for the lists; by default the same"
    )
    for split in ("val", "test"):
        parser.add_argument(
            f"--{split}",
            type=float,
            default=0,
            metavar="SHARE",
            help=f"of each class, for {split}.txt",
        )
    parser.add_argument("--seed", type=int, default=0, help="decides the split")
    parser.add_argument("--force", action="store_true", help="overwrite existing lists")
    inputs.add_index_arguments(parser)


def run(arguments: argparse.Namespace) -> Findings:
    shares = {name: share for name in ("val", "test") if (share := getattr(arguments, name))}
    if not all(share > 0 for share in shares.values()) or sum(shares.values()) >= 1:
        raise ValueError("--val and --test are shares such as 0.1, and must add up to less than 1")
    given = arguments.folder
    is_list = is_url(given) or (os.path.exists(given) and not os.path.isdir(given))
    if is_url(given) and not arguments.output:
        raise ValueError("name a folder for the new lists with -o")
    output = os.path.abspath(arguments.output or (os.path.dirname(given) if is_list else given))
    files = {name: os.path.join(output, f"{name}.txt") for name in ("train", *shares, "classes")}
    if is_list and os.path.realpath(given) in map(os.path.realpath, files.values()):
        raise ValueError(f"a new list would replace {given}: name another folder with -o")
    _refuse_earlier_lists(output, files, arguments.force)
    if is_list:
        return _split_list(arguments, shares, files)
    return _list_folder(arguments, shares, files)


def _refuse_earlier_lists(output: str, files: dict[str, str], force: bool) -> None:
    taken = next(filter(os.path.exists, files.values()), None)
    if taken and not force:
        raise ValueError(f"{taken} exists: pass --force to overwrite it")
    for split in ("test", "val"):
        stale = os.path.join(output, f"{split}.txt")
        if split not in files and os.path.exists(stale):
            raise ValueError(f"{stale} could share images with the new lists: remove it first")


def _split_list(
    arguments: argparse.Namespace, shares: dict[str, float], files: dict[str, str]
) -> Findings:
    if not shares:
        raise ValueError(f"{arguments.folder} is a list already: to split it, pass --val or --test")
    index, source = read_rows(arguments.folder, **inputs.index_options(arguments))
    labels = index.targets
    paths = list(map(os.path.normpath, index.paths))
    has_classes = isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind == "i"
    groups = image_groups(paths, None)
    fractions = [1 - sum(shares.values()), *shares.values()]
    parts = split_rows(
        len(index), fractions, arguments.seed, labels if has_classes else None, groups
    )
    splits = dict(zip(("train", *shares), parts, strict=True))
    if index.classes is None:
        del files["classes"]
    with _new_files(files, [*paths, *(labels if isinstance(labels, Paths) else ())]) as new:
        for name, rows in splits.items():
            write_some_rows(
                index,
                good=rows.tolist(),
                bad_lines=set(),
                file=new[name],
                output=files[name],
                missing=arguments.missing,
                is_loose=source is LOCAL_FILES,
            )
        if index.classes is not None:
            _write_classes(new["classes"], index.classes)
    return {
        "ok": True,
        "classes": index.classes,
        "files": {files[name]: len(rows) for name, rows in splits.items()},
        "ignored": [],
    }


@contextmanager
def _new_files(files: dict[str, str], images: list[str]) -> Iterator[dict[str, str]]:
    """All are written before any is replaced, since old and new lists could share images."""
    os.makedirs(os.path.dirname(files["train"]), exist_ok=True)
    for file in files.values():
        refuse_to_overwrite(file, images)
    with ExitStack() as stack:
        new = {name: stack.enter_context(replacing(file)) for name, file in files.items()}
        yield new
        for file in new.values():
            sync(file)


def _write_classes(file: str, names: Iterable[str]) -> None:
    with open(file, "w", encoding="utf-8", errors="surrogateescape") as out:
        out.writelines(f"{name}\n" for name in names)


def _list_folder(
    arguments: argparse.Namespace, shares: dict[str, float], files: dict[str, str]
) -> Findings:
    for name in ("root", "header", "encoding", "missing", "storage_option"):
        if vars(arguments)[name] is not None:
            raise ValueError(f"--{name.replace('_', '-')} is for an index file, not for a folder")
    if arguments.label not in (None, ["class"]):
        raise ValueError("a folder's labels are its subfolders, so --label can only be class")
    ignored: list[str] = []
    found = _find_classes(os.path.realpath(arguments.folder), ignored)
    classes = _number_classes(arguments, found, os.path.dirname(files["train"]))
    images = list(chain.from_iterable(found.values()))
    splits: dict[str, list[list[object]]] = {name: [] for name in ("train", *shares)}
    numbers = {name: number for number, name in enumerate(classes)}
    for name, paths in found.items():
        label = numbers[name]
        # Each class is shuffled on its own, so that a new class does not move the others' images.
        random.Random(os.fsencode(f"{arguments.seed} {name}")).shuffle(paths)
        size = len(paths)
        for split in (*shares, "train"):
            count = size
            if split != "train":
                count = min(max(round(size * shares[split]), 1), len(paths) - 1)
            splits[split] += [[listed(p, files[split]), label] for p in sorted(paths[:count])]
            del paths[:count]
    with _new_files(files, images) as new:
        for split, rows in splits.items():
            write_list(new[split], as_table(rows, "\t"))
        _write_classes(new["classes"], classes)
    return {
        "ok": all(splits.values()) and not any(map(has_suffix, ignored)),
        "classes": classes,
        "files": {files[split]: len(rows) for split, rows in splits.items()},
        "ignored": ignored,
    }


def _number_classes(
    arguments: argparse.Namespace, names: Collection[str], output: str
) -> list[str]:
    """Number them as `ImageListDataset` does for this folder."""
    folder = os.path.abspath(arguments.folder)
    given = check_classes(arguments.classes)
    if given is not None:
        unlisted = set(names).difference(given)
        if unlisted:
            raise option_error(
                f"the class {min(unlisted)!r} is not among those given as ", Option("classes")
            )
        return given
    how = Reading("class" if arguments.label else "auto")
    known = Reader(how).earlier_classes(folder, names)
    own_output = relative_path(output, folder).partition(os.sep)[0]
    doubt = doubt_about_classes(folder, names, how._replace(known=known), but=own_output)
    if doubt:
        raise option_error(f"{folder}: ", doubt)
    return after(known, names)


def _find_classes(folder: str, ignored: list[str]) -> dict[str, list[str]]:
    names = [entry.name for entry in visible(folder)]
    classes = {}
    for name in progress(([name] for name in names), len(names), "listing"):
        path = os.path.join(folder, name)
        if not os.path.isdir(path):
            if has_suffix(name):
                ignored.append(path)
        elif images := list(_images(path, folder, ignored)):
            classes[name] = images
    if not classes:
        raise ValueError(f"{folder} has no subfolders with images, one for each class")
    return classes


def _images(folder: str, above: str, ignored: list[str]) -> Iterator[str]:
    for path in files_below(folder, frozenset({above})):
        if has_suffix(path) and _can_be_listed(path):
            yield path
        else:
            ignored.append(path)


def _can_be_listed(path: str) -> bool:
    if os.path.exists(path) and not os.path.isfile(path):
        return False
    text = os.fsencode(path).decode("utf-8", "replace")
    if os.sep == "/" and "\\" in text:  # It would be read back as a slash.
        return False
    return not any(mark in text for mark in "\n\r\t\ufffd")


def describe(result: Findings) -> Iterator[str]:
    classes = result["classes"]
    if classes:
        yield f"{len(classes):,} classes, numbered from 0 in the order of classes.txt"
    yield from (f"{file}: {rows:,} rows" for file, rows in result["files"].items())
    ignored = result["ignored"]
    if ignored:
        yield f"left out, as no image, outside any class or with an odd name: {len(ignored):,}"
        yield from (f"  {path}" for path in sorted(ignored, key=has_suffix, reverse=True)[:10])
