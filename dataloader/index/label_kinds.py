"""Telling from a column's first values what kind of label it holds, and what collects that."""

import re

from dataloader.core.messages import Option, option_error
from dataloader.core.rows import Strings
from dataloader.index import labels
from dataloader.index.columns import Paths
from dataloader.index.files import has_suffix
from dataloader.index.first_rows import (
    SplitLines,
    mostly,
    usual_width,
)
from dataloader.index.labels import Classes, Numbers, Texts, is_number, is_numeric
from dataloader.index.reading import Reading
from dataloader.index.tags import Tags

_DIGIT_GROUPS = re.compile(r"(?=.*,)[+-]?[1-9][0-9]{0,2}([,.][0-9]{3})+([,.][0-9]+)?")
_NUMBER_WITH_UNIT = re.compile(r"[-\u2212(]?[$€£¥]?[0-9][0-9.,]* ?[%€]?\)?")


def guess_kind(values: list[str], classes: list[str] | None, delimiter: str, asked: bool) -> str:
    """Return "auto" for numbers. `asked` means that the user has named the column."""
    if mostly(map(has_suffix, values)):
        if asked:
            return "image"
        raise option_error("the label names an image. For masks, pass ", Option("label", "image"))
    if classes is not None and (all(map(is_number, classes)) or set(values) & set(classes)):
        return "class"
    if not mostly(map(is_numeric, values)):
        if mostly(map(_NUMBER_WITH_UNIT.fullmatch, values)):
            raise option_error(
                "write the labels as plain numbers, or pass ", Option("label", "class")
            )
        return "class"
    grouped = list(filter(_DIGIT_GROUPS.fullmatch, values))
    if mostly(value in grouped for value in values if not is_number(value)):
        raise option_error(
            f"{grouped[0]!r} may be one number or several. Write it without digit groups, or pass ",
            Option("label", "float"),
            " for a decimal comma, or ",
            Option("label", "vector"),
        )
    commas = list(filter(labels.DECIMAL_COMMA.fullmatch, values))
    one_hot = delimiter != ";" and set("".join(commas)) <= set("01,")
    if len(commas) > len(values) / 2 and not one_hot:
        raise option_error(
            f"{commas[0]!r} may be one number or two. Pass ",
            Option("label", "float"),
            " or ",
            Option("label", "vector"),
        )
    return "auto"


def collector_for(
    kind: str, values: SplitLines, how: Reading, has_columns: bool, is_mxnet: bool
) -> Texts | Classes | Tags | Numbers:
    """`values` has the label's fields for each of the first rows."""
    missing = how.missing
    if kind == "text" and isinstance(missing, str | None):
        return Texts(Strings(), missing or "")
    if missing is not None and (not has_columns or kind in ("tags", "text", "image")):
        raise option_error(Option("missing", missing), " cannot stand for this kind of label")
    if not has_columns:
        return Texts(None)
    if kind == "image":
        return Texts(Paths())
    if kind == "tags":
        return Tags(how.classes, how.known)
    if kind == "class":
        return Classes(how.classes, missing, how.known)
    return _numbers(kind, values, how, is_mxnet)


def _numbers(kind: str, values: SplitLines, how: Reading, is_mxnet: bool) -> Numbers:
    missing = how.missing
    if isinstance(missing, str) or (kind == "int" and isinstance(missing, float)):
        what = "integers" if kind == "int" else "numbers"
        raise option_error(f"the labels are {what}, and ", Option("missing", missing), " is not")
    vectors = [labels.split_numbers(value, decimal_comma=kind == "float") for value in values]
    length = 1 if mostly(len(vector) == 1 for vector in vectors) else usual_width(vectors)
    if length > 1 or kind == "vector":
        return Numbers(kind, length=length, classes=None, missing=missing)
    return Numbers(
        kind, length=None, classes=how.classes, missing=missing, mxnet=is_mxnet and kind == "auto"
    )
