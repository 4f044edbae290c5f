"""What the user has said about how to read the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dataloader.index.labels import Missing

Label = str | int | Sequence[str | int] | None

Columns = list[str | int]  # The user gives columns by name or by number.

FORMS = ("xyxy", "xywh", "cxcywh")  # These are torchvision's names for the forms of a box.
KINDS = (
    "auto",
    "int",
    "float",
    "vector",
    "class",
    "tags",
    "text",
    "image",
    "boxes",
    *FORMS,
    "none",
)


class Reading(NamedTuple):
    label: Label
    classes: list[str] | None = None
    header: bool | None = None
    missing: Missing = None
    known: Sequence[str] = ()  # These classes have their numbers from elsewhere. More may follow.


class AskedLabel(NamedTuple):
    """The option `label`, taken apart."""

    columns: Columns
    kind: str


def parse_label(label: Label) -> AskedLabel:
    if label is None:
        return AskedLabel(columns=[], kind="none")
    if isinstance(label, str):
        name, _, kind = label.rpartition(":")
        if kind not in KINDS:
            return AskedLabel(columns=[label], kind="auto")
        return AskedLabel(columns=[name] if name else [], kind="boxes" if kind in FORMS else kind)
    columns: list[Any] = list(label) if isinstance(label, list | tuple) else [label]
    if not columns or any(type(name) not in (str, int) for name in columns):
        raise TypeError(f"label must be one of {KINDS}, a column or a list of them, not {label!r}")
    return AskedLabel(columns=columns, kind="auto" if len(columns) == 1 else "vector")
