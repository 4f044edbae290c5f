"""Telling which format of annotations a file or a folder has."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from dataloader.core.machine import release_free_memory
from dataloader.core.messages import Message, Option
from dataloader.index import folder
from dataloader.index.annotations import coco, lines, voc, yolo
from dataloader.index.annotations.collecting import Annotated, Request
from dataloader.index.annotations.sidecars import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    Sidecars,
    counterparts,
)
from dataloader.index.dialect import HEAD
from dataloader.index.files import ImageFinder, has_suffix, sample
from dataloader.index.result import Index
from dataloader.index.text import Origin, Text
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.urls import joined, with_slashes


def of_whole_file(text: Text, request: Request, has_root: bool) -> Annotated | None:
    """Read the formats that are no rows. This comes first, as such a file may be one long line."""
    name = text.file.lower()
    if name.endswith((".yaml", ".yml")):
        raise text.refusal("it describes several splits. Open one's folder, such as images/train")
    if name.endswith(".xml"):
        raise text.refusal("Pascal VOC has an XML file for each image, so open their folder")
    found = coco.read(text, replace(request, origin=Origin(text.file, "record")), has_root)
    if found is not None:
        release_free_memory()  # Parsing leaves as much behind as the boxes need.
    return found


def of_lines(
    text: Text, request: Request, has_root: bool, read_paths: Callable[[], Index]
) -> Annotated | None:
    """Return None for a table."""
    if lines.has_boxes(text):
        return lines.read(text, request)
    sets = os.path.dirname(os.path.dirname(text.file))
    if os.path.basename(sets).lower() == "imagesets":
        return _of_image_set(text, request, os.path.dirname(sets), has_root)
    head = [line for _, line in islice(lines.filled_lines(text), HEAD)]
    if not head or not all(has_suffix(line) and "," not in line for line in head):
        return None
    listed = read_paths()
    start = joined(listed.root, "")
    paths = (with_slashes(path.removeprefix(start)) for path in listed.paths)
    request = replace(request, images=request.images.below(listed.root))
    images = list(zip(listed.lines, _as_on_disk(list(paths), request), strict=True))
    full_paths = [os.path.join(listed.root, path) for _, path in images]
    sidecars = Sidecars(request.images.source)
    if _suffix_of(full_paths, sidecars, request.origin) == ".txt":
        return yolo.read(images, request, listed.root)
    files = (sidecars.of(path, ".xml") or f"{os.path.splitext(path)[0]}.xml" for path in full_paths)
    rows = (voc.Listed(at, file, path) for (at, path), file in zip(images, files, strict=True))
    return voc.read(rows, request)


def _as_on_disk(paths: list[str], request: Request) -> list[str]:
    """Darknet's lists lie in a folder `data`, and their paths start from the one above."""
    has = request.images.has
    if any(map(has, sample(paths))):
        return paths
    inner = [path.removeprefix("data/") for path in paths]
    if any(map(has, sample(inner))):
        return inner
    problem = f"images such as {paths[0]} are not in {request.images.roots[0]}. Pass "
    raise request.origin.refusal(Message(problem, Option("root"), " with their paths' start"))


def _of_image_set(text: Text, request: Request, home: str, has_root: bool) -> Annotated:
    """Pascal VOC lists each split's names in ImageSets/Main."""
    labels = _subfolder(home, LABEL_FOLDERS[::-1]) or os.path.join(home, "Annotations")
    if not has_root:
        root = _subfolder(home, IMAGE_FOLDERS[::-1]) or os.path.join(home, "JPEGImages")
        request = replace(request, images=request.images.below(root))
    listed = [
        voc.Listed(number, os.path.join(labels, f"{_stem(name)}.xml"), name)
        for number, name in lines.filled_lines(text)
    ]
    if any(re.search(r"\s-1$", each.image) for each in listed):
        raise text.refusal("it says which images show one class. Open a list such as train.txt")
    others = set(_xml_files(labels)).difference(each.file for each in listed)
    return voc.read(listed, request, others)._replace(is_numbered=True)


def of_folder(request: Request) -> Annotated:
    given = request.origin.file
    beside = filter(os.path.isdir, counterparts(given, LABEL_FOLDERS, IMAGE_FOLDERS))
    root = _subfolder(given, IMAGE_FOLDERS[::-1]) or given
    paths = _images_below(root)
    if not paths:  # This may be the folder of the labels.
        root = next(beside, root)
        paths = _images_below(root)
    request.origin.require_rows(paths)
    splits = folder.splits_among({path.partition(os.sep)[0] for path in paths if os.sep in path})
    if len(splits) > 1:
        example = os.path.join(root, splits[0])
        raise request.origin.refusal(f"it holds the splits {splits}. Open one, such as {example}")
    request = replace(request, images=ImageFinder(LOCAL_FILES, root))
    full_paths = [os.path.join(root, path) for path in paths]
    sidecars = Sidecars(LOCAL_FILES)
    if _suffix_of(full_paths, sidecars, request.origin) == ".txt":
        return yolo.read(enumerate(paths), request, root)
    # The annotations are the rows, since an image without one has not been labelled.
    homes = {}
    for path, full in zip(paths, full_paths, strict=True):
        if file := sidecars.of(full, ".xml"):
            homes[os.path.dirname(file)] = os.path.dirname(path)
    files = [(file, below) for home, below in homes.items() for file in _xml_files(home)]
    listed = (
        voc.Listed(number, file, os.path.join(below, os.path.basename(file)[: -len(".xml")]))
        for number, (file, below) in enumerate(files)
    )
    return voc.read(listed, request)


def _suffix_of(images: list[str], sidecars: Sidecars, origin: Origin) -> str:
    """Where a converter has written YOLO's files beside VOC's, those are the originals."""
    asks_for_yolo = os.path.basename(origin.file.rstrip(os.sep)).lower() == "labels"
    counts = {
        suffix: sum(sidecars.of(image, suffix) is not None for image in images)
        for suffix in ((".txt", ".xml") if asks_for_yolo else (".xml", ".txt"))
    }
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    files = folder.files_below(origin.file) if os.path.isdir(origin.file) else ()
    table = next((file for file in files if file.lower().endswith((".json", ".csv"))), None)
    raise origin.refusal(
        f"found no boxes for images such as {images[0]}. YOLO's .txt or Pascal VOC's .xml files "
        "have the images' names, and lie beside them, or in a folder labels or Annotations"
        + (f". If the boxes are in {table}, open that file" if table else "")
    )


def _images_below(root: str) -> list[str]:
    start = len(os.path.join(root, ""))
    return [path[start:] for path in folder.files_below(root) if has_suffix(path)]


def _subfolder(home: str, names: tuple[str, ...]) -> str | None:
    found = {each.lower(): each for each in folder.subfolders(home)} if os.path.isdir(home) else {}
    return next((os.path.join(home, found[name]) for name in names if name in found), None)


def _xml_files(home: str) -> list[str]:
    names = sorted(LOCAL_FILES.list_files(home))
    wanted = (name for name in names if name.lower().endswith(".xml") and name[0] != ".")
    return [os.path.join(home, name) for name in wanted]


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if has_suffix(name) else name
