"""Pascal VOC's XML files. Their pixels count from 1, and a box includes its last one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from dataloader.core.messages import Option, option_error
from dataloader.core.sizes import Size
from dataloader.index.annotations.classes import Numbering
from dataloader.index.annotations.collecting import (
    Annotated,
    Box,
    Collector,
    Request,
    as_corners,
    as_size,
    is_set,
)
from dataloader.index.annotations.sidecars import read_bytes, read_text
from dataloader.index.labels import composed

_DEEPEST = 32
_SIDES = ("xmin", "ymin", "xmax", "ymax")


class Listed(NamedTuple):
    number: int
    file: str
    image: str  # It starts from the root, and may lack its extension.


class _Annotation(NamedTuple):
    boxes: list[Box]
    size: Size
    filename: str


class _Refused(Exception):
    """The file has something that no annotation needs, and that could exhaust the machine."""


def read(listed: Iterable[Listed], request: Request, others: Iterable[str] = ()) -> Annotated:
    """The `others` are the files of other splits, whose classes get numbers too."""
    request.require_form("xyxy", "Pascal VOC")
    names = set()
    for file in others if request.how.classes is None else ():
        with suppress(ValueError):  # Opening that split will say what is wrong.
            names |= {str(box.key) for box in _read_file(file, request).boxes}
    collector = Collector(request)
    for number, file, image in listed:
        try:
            found = _read_file(file, request)
            path = _complete(image, found.filename, request)
        except ValueError as error:
            collector.refuse(number, error)
        else:
            collector.add(path, number, found.boxes, found.size)
    for name in sorted(names):
        collector.keys.setdefault(name, len(collector.keys))
    return collector.finish(Numbering())


def _complete(image: str, filename: str, request: Request) -> str:
    """The file's own name comes first, since `filename` often predates a renaming."""
    images = request.images
    if images.has_exactly(image):
        return image
    suffixes = images.suffixes(image)
    named = os.path.join(os.path.dirname(image), filename)
    if len(suffixes) > 1 and named not in [image + each for each in suffixes]:
        raise ValueError(f"{image} exists as {' and '.join(sorted(suffixes))}: remove all but one")
    if len(suffixes) == 1:
        return image + suffixes[0]
    return named if filename and images.has_exactly(named) else f"{image}.jpg"


def _read_file(file: str, request: Request) -> _Annotation:
    source = request.images.source
    # With `encoding`, the parser gets text. It knows no encoding of several bytes but Unicode's.
    encoding = request.encoding
    content = read_text(source, file, encoding) if encoding else read_bytes(source, file)
    try:
        root = _parse(content)
    except _Refused as error:
        raise ValueError(f"{file} {error}") from None
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = f"{file} is not valid XML ({error})"
        if content.isascii() or encoding:
            raise ValueError(problem) from None
        raise option_error(problem, ". If it is not UTF-8, pass ", Option("encoding")) from None
    if root.tag != "annotation":
        raise ValueError(f"{file} is no Pascal VOC file: it has <{root.tag}> for <annotation>")
    boxes = []
    for number, each in enumerate(root.findall("object"), 1):
        try:
            boxes.append(_box(each))
        except ValueError as error:
            raise ValueError(f"{file}, object {number}: {error}") from None
    size = as_size(root.findtext("size/width"), root.findtext("size/height"))
    return _Annotation(boxes, size, os.path.basename(root.findtext("filename", "").strip()))


def _box(found: Element) -> Box:
    name = found.findtext("name", "").strip()
    if not name:
        raise ValueError("it has no <name>")
    sides = found.find("bndbox")
    if sides is None:
        raise ValueError("it has no <bndbox>")
    left, top, right, bottom = as_corners(list(map(sides.findtext, _SIDES)), "xyxy")
    # Some tools write 0 for the first pixel, and that is still inside the image.
    corners = [side if 0 <= side < 1 else side - 1 for side in (left, top)]
    return Box([*corners, right, bottom], composed(name), is_set(found.findtext("difficult")))


def _parse(content: bytes | str) -> Element:
    builder = TreeBuilder()
    depth = 0

    def start(tag: str, _: Any) -> None:
        nonlocal depth
        depth += 1
        if depth > _DEEPEST:
            raise _Refused(f"is nested more than {_DEEPEST} deep")
        builder.start(tag.lower(), {})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    def refuse_doctype(*_: Any) -> None:
        raise _Refused("has a DOCTYPE, which may define entities. Remove it")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.Parse(content.lstrip(), True)
    return builder.close()
