"""YOLO's text files: a line for each box, with its class from 0, its centre and its size."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from dataloader.core.imports import optional
from dataloader.index.annotations.classes import ClassKey, Numbering, as_key
from dataloader.index.annotations.collecting import Annotated, Box, Collector, Request, as_corners
from dataloader.index.annotations.sidecars import Sidecars, read_text
from dataloader.index.split_names import split_in

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_PART = re.compile(r"(?i)labels|annotations|images|obj|obj_\w+_data")
_LARGEST_SHARE = 1.5  # A box may reach beyond its image, but a larger number counts pixels.


class _Settings(NamedTuple):
    names: dict[ClassKey, str] | None = None
    # A longer line is a polygon, or a box with keypoints. Only data.yaml tells which.
    has_keypoints: bool | None = None


def read(images: Iterable[tuple[int, str]], request: Request, root: str) -> Annotated:
    """Each image comes with its number in the list. One without a file has no boxes."""
    request.require_form("cxcywh", "YOLO")
    collector = Collector(request)
    sidecars = Sidecars(request.images.source)
    files = [
        (number, path, sidecars.of(os.path.join(root, path), ".txt")) for number, path in images
    ]
    try:
        settings = _find_settings(next(file for _, _, file in files if file), request)
    except ValueError as error:
        raise request.origin.refusal(error) from None
    for number, path, file in files:
        try:
            boxes = [] if file is None else _read_file(file, settings, request)
        except ValueError as error:
            collector.refuse(number, error)
        else:
            collector.add(path, number, boxes)
    return collector.finish(Numbering(settings.names), are_shares=True)


def _read_file(file: str, settings: _Settings, request: Request) -> list[Box]:
    boxes = []
    lines = read_text(request.images.source, file, request.encoding).splitlines()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip()[:1] not in "#":
                boxes.append(_box(line.split(), settings))
        except ValueError as error:
            raise ValueError(f"{file}, line {number}: {error}") from None
    return boxes


def _box(words: list[str], settings: _Settings) -> Box:
    if len(words) == 5 or (len(words) > 5 and settings.has_keypoints):
        corners = as_corners(words[1:5], "cxcywh")
    elif len(words) > 5 and len(words) % 2 and settings.has_keypoints is False:
        xs = list(map(float, words[1::2]))
        ys = list(map(float, words[2::2]))
        corners = as_corners([min(xs), min(ys), max(xs), max(ys)], "xyxy")
    else:
        raise ValueError(
            f"expected a class and four numbers with spaces between, but there are {len(words)} "
            "values. Polygons and keypoints need the dataset's data.yaml, and PyYAML"
        )
    if max(map(abs, corners)) > _LARGEST_SHARE:
        raise ValueError(
            f"YOLO's numbers are shares of the image, from 0 to 1, and not {words[1:]}"
        )
    key = as_key(words[0])
    if not isinstance(key, int):
        raise ValueError(f"YOLO's class is a number, and not {words[0]!r:.80}")
    if settings.names is not None and key not in settings.names:
        raise ValueError(f"there is no class {key} among the {len(settings.names)} that have names")
    return Box(corners, key)


def _find_settings(label_file: str, request: Request) -> _Settings:
    source = request.images.source
    files = [
        os.path.join(folder, name)
        for folder in _folders_of_dataset(label_file)
        for name in sorted(source.list_files(folder), key=lambda name: (name != "data.yaml", name))
        if name.lower().endswith((".yaml", ".yml")) or name.lower() in _NAME_FILES
    ]
    for file in files:
        if file.lower().endswith("ml") and (settings := _from_yaml(file, request)):
            return settings
    for file in files:
        if not file.lower().endswith("ml"):
            names = read_text(source, file, request.encoding).strip().splitlines()
            return _Settings(dict(enumerate(map(str.strip, names))) or None)
    return _Settings()


def _folders_of_dataset(label_file: str) -> list[str]:
    """Go up for as long as the folders' names show that they are parts of one dataset."""
    folders = [os.path.dirname(label_file)]
    while True:
        above, name = os.path.split(folders[-1])
        if not name or not (split_in(name) or _PART.fullmatch(name)):
            return folders
        folders.append(above)


def _from_yaml(file: str, request: Request) -> _Settings | None:
    yaml = optional("yaml")
    if yaml is None:
        return None
    text = read_text(request.images.source, file, request.encoding)
    if "names" not in text:
        return None
    try:
        # This loader builds only text, lists and dicts, so a class called "no" stays a name.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from None
    names: Any = content.get("names") if isinstance(content, dict) else None
    if not isinstance(names, list | dict):
        return None
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    is_plain = all(type(name) is str for name in numbered.values())
    if not is_plain or set(map(str, numbered)) != set(map(str, range(len(numbered)))):
        raise ValueError(f"the names in {file} must be a list, or be numbered from 0 without a gap")
    by_number = {int(key): name for key, name in numbered.items()}
    return _Settings(dict(sorted(by_number.items())), has_keypoints="kpt_shape" in content)
