"""Hugging Face's rows, whose `objects` has lists named `bbox` and `category`, or dicts of these."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from dataloader.core.messages import option_error
from dataloader.index.annotations.classes import Numbering, as_key
from dataloader.index.annotations.collecting import (
    Annotated,
    Box,
    Collector,
    Request,
    as_corners,
    as_size,
    is_set,
)
from dataloader.index.dialect import HEAD
from dataloader.index.files import has_suffix
from dataloader.index.labels import column_as
from dataloader.index.reading import parse_label
from dataloader.index.records import Records, RowValues

_OBJECTS = "objects"
_BOX_KEYS = ("bbox", "bboxes", "box", "boxes")
_CLASS_KEY = re.compile(r"(?i)(category|categories|labels?|class|classes)(_?(id|name)s?)?")
_NO_CLASS = re.compile(r"(?i)(\w+_)?ids?|areas?|is_?crowd|segmentations?|scores?|b?box(es)?")


def are_in(records: Records) -> bool:
    """In a table, a column of this name may just count them."""
    rows = (row for _, row in islice(_as_dicts(records), HEAD) if isinstance(row, Mapping))
    found = (row.get(_OBJECTS) for row in rows)
    return any(isinstance(each, Mapping | list) or getattr(each, "ndim", 0) for each in found)


def read(records: Records, request: Request) -> Annotated:
    collector = Collector(request)
    form = request.form or "xywh"
    asked = [each for each in parse_label(request.how.label).columns if each != _OBJECTS]
    for number, row in _as_dicts(records):
        try:
            if isinstance(row, ValueError):
                raise row
            if not isinstance(row, Mapping) or _OBJECTS not in row:
                raise ValueError(f"the row has no {_OBJECTS!r}. For an image without any, give []")
            path = _path_of(row)
            boxes = [_box(each, form, asked) for each in _each_object(row[_OBJECTS])]
        except ValueError as error:
            collector.refuse(number, error)
        else:
            collector.add(path, number, boxes, as_size(row.get("width"), row.get("height")))
    return collector.finish(Numbering(), are_shares=None)


def _as_dicts(records: Records) -> Iterator[RowValues]:
    names = records.names
    if names is None:
        return records.rows()
    return ((number, dict(zip(names, row, strict=True))) for number, row in records.rows())


def _path_of(row: Mapping[Any, Any]) -> str:
    texts = {k: os.fspath(v) for k, v in row.items() if isinstance(v, str | os.PathLike) and v}
    paths = [texts["file_name"]] if "file_name" in texts else [*filter(has_suffix, texts.values())]
    if len(paths) != 1:
        raise ValueError("the row needs its image's path under 'file_name'")
    return str(paths[0])


def _each_object(objects: Any) -> list[Any]:
    if objects is None:
        return []
    if not isinstance(objects, Mapping):
        return _as_list(objects, _OBJECTS)
    columns = {key: _as_list(value, key) for key, value in objects.items() if value is not None}
    lengths = {key: len(values) for key, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the lists in {_OBJECTS!r} differ in length: {lengths}")
    return [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]


def _as_list(value: Any, key: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        raise ValueError(f"{key!r} needs an entry for each box, and is {reprlib.repr(value)}")
    return list(value)


def _box(found: Any, form: str, asked: list[Any]) -> Box:
    sides = [found[key] for key in _BOX_KEYS if key in found] if isinstance(found, Mapping) else []
    if not sides:
        raise ValueError(f"an object needs a 'bbox', and this is {reprlib.repr(found)}")
    others = [key for key in found if not _NO_CLASS.fullmatch(str(key))]
    keys = asked or [key for key in found if _CLASS_KEY.fullmatch(str(key))]
    if len(keys) > 1 or (others and not keys):
        choices = keys or others
        raise option_error(
            f"any of {choices} may be a box's class. Name it, as in ",
            column_as(str(choices[0]), "boxes"),
        )
    if keys and keys[0] not in found:
        raise ValueError(f"an object has no {keys[0]!r}, but only {list(found)}")
    is_crowd = is_set(found.get("iscrowd")) or is_set(found.get("is_crowd"))
    return Box(as_corners(sides[0], form), as_key(found[keys[0]]) if keys else 0, is_crowd)
