"""A line for each image, with its path and its boxes: `a.jpg 10,20,40,60,0 50,8,70,24,1`."""

import re
from collections.abc import Iterator

from dataloader.index.annotations.classes import Numbering, as_key
from dataloader.index.annotations.collecting import Annotated, Box, Collector, Request, as_corners
from dataloader.index.dialect import HEAD
from dataloader.index.files import has_suffix
from dataloader.index.text import Line, Text

_BOX = re.compile(r"([-+0-9.eE]+,){3}[-+0-9.eE]+(,[^,]+)?")
_WORD = re.compile(r"\S+")


def filled_lines(text: Text) -> Iterator[Line]:
    stripped = ((number, line.strip()) for number, line in text.lines())
    return ((number, line) for number, line in stripped if line[:1] not in "#")


def has_boxes(text: Text) -> bool:
    """Images without boxes show nothing, however many come first."""
    others = 0
    for _, line in filled_lines(text):
        path, words = _split(line)
        if words and has_suffix(path) and all(map(_BOX.fullmatch, words)):
            return True
        others += bool(words) or not has_suffix(path)
        if others == HEAD:
            break
    return False


def read(text: Text, request: Request) -> Annotated:
    collector = Collector(request)
    form = request.form or "xyxy"
    for number, line in filled_lines(text):
        path, words = _split(line)
        try:
            if not has_suffix(path):
                raise ValueError(f"expected an image and its boxes, but the line is {line!r:.80}")
            boxes = [_box(word, form) for word in words]
        except ValueError as error:
            collector.refuse(number, error)
        else:
            collector.add(path, number, boxes)
    return collector.finish(Numbering(), are_shares=None)


def _split(line: str) -> tuple[str, list[str]]:
    """A path may have spaces. It ends with the last word that has an image's extension."""
    ends = (word.end() for word in _WORD.finditer(line) if has_suffix(word[0].rstrip('"')))
    end = max(ends, default=len(line))
    return line[:end].strip('"'), line[end:].split()


def _box(word: str, form: str) -> Box:
    fields = word.split(",")
    if len(fields) not in (4, 5):
        raise ValueError(f"a box is four numbers and a class, with commas, and not {word!r:.80}")
    return Box(as_corners(fields[:4], form), as_key(fields[4]) if fields[4:] else 0)
