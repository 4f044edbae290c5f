"""Signs that a file was read in a way that its author did not mean."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

# A column with such a name says something about the row, and is not what a model should predict.
_SPLIT = re.compile(
    r"(?i)(k|cv|strat(ified)?|\w+[ _-])?folds?([ _-]?(id|idx|index|no|num|[0-9]+))?|split"
    r"|partition|is[ _-]?(train(ing)?|val(id(ation)?)?|test)"
)
# One of these may be the label if there is no other, as in a list of faces.
_ABOUT_ROW = re.compile(
    r"(?i)subset|set|usage|sample[ _-]?weight|idx|index"
    r"|(patient|subject|study|series|group|user|session|video|image|img|file|row|sample)?[ _-]?id"
)
_CORNERS = (
    r"[xy][ _-]?(min|max|[012]|cent(er|re)|tl|br)|(min|max|c|cent(er|re))[ _-]?[xy]"
    r"|left|top|right|bottom|[xywh]|width|height"
)
_BOX_PART = re.compile(rf"(?i)((b?box|roi|rect)[ ._-]?)?({_CORNERS})")
_WHOLE_BOX = re.compile(r"(?i)b?box(es)?|bounding[ _-]?box(es)?")
_SHOWN = 3
_LEAST_CAPTIONS = 20  # A few rows may well have a class each.


def bookkeeping_columns(names: list[str]) -> list[str]:
    return [n for n in names if _SPLIT.fullmatch(n) or (len(names) > 1 and _ABOUT_ROW.fullmatch(n))]


def size_columns(names: list[str]) -> list[str]:
    """These are more often the image's size than a part of its label, unless it is a box."""
    sizes = [name for name in names if name.lower() in ("width", "height")]
    return sizes if len(names) > len(sizes) == 2 and not box_columns(names) else []


def box_columns(names: Iterable[str]) -> list[str]:
    names = list(names)
    parts = list(filter(_BOX_PART.fullmatch, names))
    return parts if len(parts) >= 4 else list(filter(_WHOLE_BOX.fullmatch, names))


def are_nearly_all_different(names: int, rows: int) -> bool:
    return rows >= _LEAST_CAPTIONS and names > 0.8 * rows


def second_spellings(first_lines: Mapping[str, int], unit: str) -> str | None:
    """Describe the class names that differ from an earlier one only in how they are written."""
    seen: dict[str, str] = {}
    found = [
        f"{name!a} on {unit} {line} and {first!a} on {unit} {first_lines[first]}"
        for name, line in first_lines.items()
        if (first := seen.setdefault(_plain(name), name)) != name
    ]
    if not found:
        return None
    more = f", and {len(found) - _SHOWN} more pairs" * (len(found) > _SHOWN)
    return (
        f"these look like two spellings of one class: {'; '.join(found[:_SHOWN])}{more}. Each "
        "is a class of its own, which moves the numbers of all later ones. Correct the file, or "
        "list the classes in classes="
    )


def _plain(name: str) -> str:
    visible = "".join(c for c in name if unicodedata.category(c) != "Cf")
    if len(text := unicodedata.normalize("NFC", visible)) <= 2:
        return text  # In a dataset of letters, "a", "A" and "á" are three classes.
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text.strip(" '\"").rstrip(" .,;:"))
