"""Write index files for a folder with one subfolder for each class."""

import argparse
import os
import random
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from dataloader.cli.common import Result
from dataloader.cli.output import listed, refuse_to_overwrite, replacing, sync, write_rows
from dataloader.core.progress import progress
from dataloader.vision.index.files import has_suffix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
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


def run(arguments: argparse.Namespace) -> Result:
    shares = {name: share for name in ("val", "test") if (share := getattr(arguments, name))}
    if not all(share > 0 for share in shares.values()) or sum(shares.values()) >= 1:
        raise ValueError("--val and --test are shares such as 0.1, and must add up to less than 1")
    output = os.path.abspath(arguments.output or arguments.folder)
    files = {name: os.path.join(output, f"{name}.txt") for name in ("train", *shares, "classes")}
    if not arguments.force and (taken := next(filter(os.path.exists, files.values()), None)):
        raise ValueError(f"{taken} exists: pass --force to overwrite it")
    for split in sorted({"val", "test"} - set(shares)):
        if os.path.exists(stale := os.path.join(output, f"{split}.txt")):
            raise ValueError(f"{stale} could share images with the new lists: remove it first")
    ignored: list[str] = []
    classes = _find_classes(os.path.realpath(arguments.folder), ignored)

    os.makedirs(output, exist_ok=True)
    for file in files.values():
        refuse_to_overwrite(file, chain.from_iterable(classes.values()))
    splits: dict[str, list[list[object]]] = {name: [] for name in ("train", *shares)}
    for label, (name, paths) in enumerate(classes.items()):
        # Each class is shuffled on its own, so that a new class does not move the others' images.
        random.Random(os.fsencode(f"{arguments.seed} {name}")).shuffle(paths)
        size = len(paths)
        for split in (*shares, "train"):
            count = size
            if split != "train":
                count = min(max(round(size * shares[split]), 1), len(paths) - 1)
            splits[split] += [[listed(p, files[split]), label] for p in sorted(paths[:count])]
            del paths[:count]
    # All are written before any is replaced, since old and new lists could share images.
    with ExitStack() as stack:
        new = {name: stack.enter_context(replacing(file)) for name, file in files.items()}
        for split, rows in splits.items():
            write_rows(new[split], rows)
        with open(new["classes"], "w", encoding="utf-8", errors="surrogateescape") as out:
            out.writelines(f"{name}\n" for name in classes)
        for file in new.values():
            sync(file)
    return {
        "ok": all(splits.values()) and not any(map(has_suffix, ignored)),
        "classes": list(classes),
        "files": {files[split]: len(rows) for split, rows in splits.items()},
        "ignored": ignored,
    }


def _find_classes(folder: str, ignored: list[str]) -> dict[str, list[str]]:
    names, classes = _visible(folder), {}
    for name in progress(([name] for name in names), len(names), "listing"):
        path = os.path.join(folder, name)
        if not os.path.isdir(path):
            ignored += [path] * has_suffix(name)
        elif images := list(_images(path, {folder}, ignored)):
            classes[name] = images
    if not classes:
        raise ValueError(f"{folder} has no subfolders with images, one for each class")
    return classes


def _visible(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name[0] != "." and name != "__MACOSX")


def _images(folder: str, above: set[str], ignored: list[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link leads back to a folder above.
        return
    for name in _visible(folder):
        if os.path.isdir(path := os.path.join(folder, name)):
            yield from _images(path, above | {real}, ignored)
        elif has_suffix(name) and _can_be_listed(path):
            yield path
        else:
            ignored.append(path)


def _can_be_listed(path: str) -> bool:
    if os.path.exists(path) and not os.path.isfile(path):
        return False
    text = os.fsencode(path).decode("utf-8", "replace")
    return not any(mark in text for mark in "\n\r\t\ufffd" + "\\" * (os.sep == "/"))


def describe(result: Result) -> Iterator[str]:
    yield f"{len(result['classes']):,} classes, numbered from 0 in the order of classes.txt"
    yield from (f"{file}: {rows:,} rows" for file, rows in result["files"].items())
    if ignored := result["ignored"]:
        yield f"left out, as no image, outside any class or with an odd name: {len(ignored):,}"
        yield from (f"  {path}" for path in sorted(ignored, key=has_suffix, reverse=True)[:10])
