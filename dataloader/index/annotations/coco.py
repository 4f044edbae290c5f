"""COCO's JSON: one object with the lists `images`, `annotations` and `categories`."""

import json
import os
import re
import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from dataloader.index.annotations.classes import ClassKey, Numbering
from dataloader.index.annotations.coco_columns import Columns
from dataloader.index.annotations.collecting import (
    Annotated,
    BoxArrays,
    Collector,
    Request,
    as_corners,
    as_size,
)
from dataloader.index.files import ImageFinder
from dataloader.index.text import Text

_BEGINNING = re.compile(r'\s*\{\s*"(info|images|licenses|annotations|categories)"\s*:\s*[\[{]')
_ID_TYPES = (int, str, float)
_HIGHEST_ID = 1 << 16  # With higher ids, a model would need an output for each number between.


def looks_like_coco(text: Text) -> bool:
    return text.file.lower().endswith(".json") and bool(_BEGINNING.match(text.beginning()))


def read(text: Text, request: Request, has_root: bool) -> Annotated | None:
    """Return None if the file is something else, such as JSON Lines."""
    if not text.beginning().lstrip().startswith("{"):
        return None
    taken = Columns()
    try:
        content = json.loads(text.whole(), object_hook=taken.take)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or not text.file.lower().endswith(".json"):
            return None
        problem = f"this is not valid JSON ({error.msg}, in column {error.colno})"
        raise text.error(error.lineno, problem) from None
    except RecursionError:
        raise text.refusal("its JSON is nested too deeply") from None
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        return None
    taken.flush()
    request.require_form("xywh", "COCO")
    if not has_root:
        roots = dict.fromkeys([*_usual_roots(text.file), *request.images.roots])
        request = replace(request, images=ImageFinder(request.images.source, *roots))
    try:
        return _index(content, taken, request)
    except _Malformed as error:
        raise text.refusal(str(error)) from None


class _Malformed(Exception):
    """The fault lies in no one image."""


def _as_id(value: Any) -> str:
    """A file may have one id as 7, as "7" and, if it has been through a data frame, as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _usual_roots(file: str) -> list[str]:
    """COCO itself has the images of annotations/instances_val2017.json in val2017."""
    home, name = os.path.split(file)
    split = os.path.splitext(name)[0].rpartition("_")[2]
    homes = [home]
    if os.path.basename(home).lower().startswith("annotation"):
        homes.append(os.path.dirname(home))
    below = [[split], ["images", split], [], ["images"], ["data"]]
    return [os.path.join(each, *names) for names in below for each in homes]


def _index(content: dict[str, Any], taken: Columns, request: Request) -> Annotated:
    numbering = _categories(_list_of(content, "categories"))
    names = numbering.names or {}
    keys = {str(key): key for key in names}
    kept, problems = _sort_out(_list_of(content, "annotations"), taken, keys)
    collector = Collector(request)
    rows = _add_images(content["images"], problems, collector)
    row_of_code = np.array([rows.get(_as_id(each), -1) for each in taken.image_codes], np.intc)
    owners = row_of_code[np.frombuffer(taken.images, np.intc)[kept]]
    if len(kept) and not problems and (owners < 0).all():
        raise _Malformed("no annotation has the image_id of any of its images")
    kept = kept[owners >= 0]
    categories = np.frombuffer(taken.categories, np.intc)[kept]
    used = np.unique(categories)
    ids = list(taken.category_codes)
    codes = np.zeros(len(ids), np.intc)
    for code in used.tolist():
        codes[code] = collector.keys.setdefault(keys[_as_id(ids[code])], len(collector.keys))
    boxes = BoxArrays(
        corners=np.frombuffer(taken.corners).reshape(-1, 4)[kept],
        codes=codes[categories],
        owners=owners[owners >= 0],
        is_ignored=np.frombuffer(taken.crowds, np.bool_)[kept],
    )
    return collector.finish_with(boxes, numbering, are_shares=False)


def _list_of(content: dict[str, Any], key: str) -> list[Any]:
    """The files of COCO's test images have no annotations."""
    found = content.get(key, [])
    if not isinstance(found, list):
        raise _Malformed(f"its {key!r} must be a list, and not {reprlib.repr(found)}")
    return found


def _categories(categories: list[Any]) -> Numbering:
    names: dict[ClassKey, str] = {}
    for number, each in enumerate(categories, 1):
        if not isinstance(each, dict) or type(each.get("id")) not in _ID_TYPES:
            raise _Malformed(f"category {number} needs an id, and is {reprlib.repr(each)}")
        id = _as_id(each["id"])
        key = int(id) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", id) else id
        name = str(key if each.get("name") is None else each["name"]).strip()
        if names.setdefault(key, name) != name:
            raise _Malformed(f"the categories {names[key]!r} and {name!r} both have the id {key!r}")
    ids = sorted(key for key in names if isinstance(key, int))
    if len(ids) < len(names):
        return Numbering(names)
    in_order: dict[ClassKey, str] = {each: names[each] for each in ids}
    if not all(0 <= each <= _HIGHEST_ID for each in ids):
        return Numbering(in_order)
    return Numbering(in_order, first_id=0 if 0 in ids else 1)


def _sort_out(
    annotations: list[Any], taken: Columns, categories: dict[str, ClassKey]
) -> tuple[Any, dict[str, str]]:
    """Return the numbers of the sound annotations, and what is wrong with any image, by its id."""
    count = len(taken.images)
    kept = np.array([each if type(each) is int and each < count else -1 for each in annotations])
    kept = kept.astype(np.int64)
    faulty = np.flatnonzero(np.isin(kept, list(taken.faulty)))
    kept[faulty] = -1
    for at in faulty.tolist():
        annotations[at] = taken.faulty[annotations[at]]
    problems: dict[str, str] = {}
    for at in np.flatnonzero(kept < 0).tolist():
        found = annotations[at]
        if not isinstance(found, dict) or type(found.get("image_id")) not in _ID_TYPES:
            raise _Malformed(f"annotation {at + 1} needs an image_id, and is {reprlib.repr(found)}")
        problems.setdefault(_as_id(found["image_id"]), f"annotation {at + 1}: {_fault_of(found)}")
    places = np.flatnonzero(kept >= 0)
    kept = kept[places]
    ids = list(taken.category_codes)
    image_ids = list(taken.image_codes)
    is_unknown = np.array([_as_id(each) not in categories for each in ids], bool)
    for at in np.flatnonzero(is_unknown[np.frombuffer(taken.categories, np.intc)[kept]]).tolist():
        problem = f"the file lists no category {ids[taken.categories[kept[at]]]!r}"
        image = _as_id(image_ids[taken.images[kept[at]]])
        problems.setdefault(image, f"annotation {places[at] + 1}: {problem}")
    return kept, problems


def _fault_of(annotation: dict[str, Any]) -> str:
    if "bbox" not in annotation:
        return "it has no bbox"
    try:
        as_corners(annotation["bbox"], "xywh")
    except ValueError as error:
        return str(error)
    return "it needs a list as its bbox, and a category_id"


def _add_images(images: list[Any], problems: dict[str, str], into: Collector) -> dict[str, int]:
    """Return the row of each image by its id. One that is left out has -1."""
    rows: dict[str, int] = {}
    for number, image in enumerate(images, 1):
        fields = image if isinstance(image, dict) else {}
        id = _as_id(fields.get("id"))
        path = fields.get("file_name")
        if "id" not in fields or not path or not isinstance(path, str):
            problem = f"an image needs an id and a file_name, and this is {reprlib.repr(image)}"
            into.refuse(number, ValueError(problem))
        elif id in rows:
            raise _Malformed(f"two images have the id {id}, so nobody can tell their boxes apart")
        elif id in problems:
            rows[id] = -1
            into.refuse(number, ValueError(f"{path}: {problems[id]}"))
        else:
            rows[id] = len(into.paths)
            into.add(path, number, size=as_size(fields.get("width"), fields.get("height")))
    return rows
