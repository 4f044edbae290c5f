"""Finding the columns that hold a box and its class, and the form of the box."""

import re
from typing import NamedTuple

from dataloader.core.messages import Option, option_error
from dataloader.index.doubts import bookkeeping_columns, box_columns
from dataloader.index.first_rows import SplitLines, column, mostly
from dataloader.index.labels import column_as, is_number

_LEFT = "xmin|minx|left|xtl"
_TOP = "ymin|miny|top|ytl"
_WIDTH = "w|width"
_HEIGHT = "h|height"
# Each form has patterns for the names of its four columns. The first that fits is taken.
_NAMED_SIDES = [
    ("xyxy", (_LEFT, _TOP, "xmax|maxx|right|xbr", "ymax|maxy|bottom|ybr")),
    ("xyxy", ("x1", "y1", "x2", "y2")),
    ("xyxy", ("x0", "y0", "x1", "y1")),
    (
        "cxcywh",
        ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", _WIDTH, _HEIGHT),
    ),
    ("xywh", ("x", "y", "w", "h")),  # Beside these, width and height are the image's.
    ("xywh", (f"{_LEFT}|x[01]?", f"{_TOP}|y[01]?", _WIDTH, _HEIGHT)),
]
_PREFIX = re.compile(r"^(b?box|roi|rect)|[ ._-]")
_CLASS_NAMES = (r"(label|class|category)(name)?", r"(label|class|category)(id|index)|name|target")
_NOT_A_CLASS = re.compile(
    r"(image|img)?(width|height|w|h|id|index)|unnamed:0|area|score|confidence|source|"
    r"|(is)?(crowd|occluded|truncated|difficult)"
)
_NAME_THEM = "xmin, ymin, xmax, ymax; or left, top, width, height; or cx, cy, width, height"


class BoxColumns(NamedTuple):
    form: str
    sides: list[int]  # These are four columns, or one that holds four numbers.
    label: int | None
    # YOLO means the centre by x, and others the left side. A column `bbox` may hold any form.
    is_certain: bool

    def in_form(self, form: str, names: list[str]) -> "BoxColumns":
        """Take the form that the user has named, unless the header says otherwise."""
        has_named_sides = bool(names) and len(self.sides) == 4
        if has_named_sides and form != self.form and (self.is_certain or form == "xyxy"):
            raise option_error(
                f"the columns {[names[at] for at in self.sides]} do not have the form {form!r}. "
                "To read them as they are named, pass ",
                Option("label", "boxes"),
                ". Otherwise correct the header",
            )
        return self._replace(form=form, is_certain=True)


class _Sides(NamedTuple):
    form: str
    columns: list[int]


def find_box_columns(
    names: list[str], others: list[int], label: int | None, rows: SplitLines
) -> BoxColumns:
    """`others` are the columns beside the path, and `label` is the one that the user has named."""
    if not names:
        return _without_header(others, label, rows)
    plain = {at: _PREFIX.sub("", names[at].casefold()) for at in others}
    prefixed = {at: plain[at] for at in others if _PREFIX.match(names[at].casefold())}
    found = _find_sides(prefixed, names) or _find_sides(plain, names) or _whole_box(others, names)
    if label is None:
        rest = {at: name for at, name in plain.items() if at not in found.columns}
        label = _class_column(rest, names)
    return BoxColumns(
        form=found.form,
        sides=found.columns,
        label=None if label in found.columns else label,
        is_certain=len(found.columns) == 4 and plain[found.columns[0]] != "x",
    )


def _without_header(others: list[int], label: int | None, rows: SplitLines) -> BoxColumns:
    free = [at for at in others if at != label]
    sides = [at for at in free if mostly(map(is_number, filter(None, column(rows, at))))]
    classes = [at for at in free if at not in sides]
    if label is not None:
        classes.append(label)
    if len(sides) != 4 or len(classes) > 1:
        raise ValueError(f"add a header, or use dicts, to name the box's class and {_NAME_THEM}")
    return BoxColumns(
        form="xyxy", sides=sides, label=classes[0] if classes else None, is_certain=False
    )


def _whole_box(others: list[int], names: list[str]) -> _Sides:
    for at in others:
        if box_columns([names[at]]):
            return _Sides("xyxy", [at])
    raise ValueError(f"for boxes, four of the columns {names} must be named {_NAME_THEM}")


def _class_column(plain: dict[int, str], names: list[str]) -> int | None:
    """`plain` has the simplified names of the columns that are left."""
    possible = [at for at in plain if not _NOT_A_CLASS.fullmatch(plain[at])]
    possible = [at for at in possible if not bookkeeping_columns([names[at]])]
    named = ([at for at in possible if re.fullmatch(each, plain[at])] for each in _CLASS_NAMES)
    choices = next(filter(None, named), possible)
    if len(choices) > 1:
        raise option_error(
            f"any of the columns {[names[at] for at in choices]} may be a box's class. Name it, "
            "as in ",
            column_as(names[choices[0]], "boxes"),
        )
    return choices[0] if choices else None


def _find_sides(plain: dict[int, str], names: list[str]) -> _Sides | None:
    if {"x3", "y3"} <= set(plain.values()):
        raise ValueError(f"these are polygons. For boxes, name four columns {_NAME_THEM}")
    for form, patterns in _NAMED_SIDES:
        found = [[at for at in plain if re.fullmatch(each, plain[at])] for each in patterns]
        if all(found):
            twice = next((columns for columns in found if len(columns) > 1), None)
            if twice:
                raise ValueError(
                    f"either of {[names[at] for at in twice]} may belong to the box. Begin the "
                    "names of its four columns with bbox_"
                )
            return _Sides(form, [at for (at,) in found])
    return None
