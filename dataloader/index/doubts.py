"""Signs that a file was read in a way that its author did not mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.messages import Message, Option
from dataloader.index.labels import Classes, column_as, composed
from dataloader.index.tags import listed_tags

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
_SIZE = re.compile(r"(?i)((image|img|orig(inal)?)[ _-]?)?(w|h|width|height)")
_TAGS_NAME = re.compile(r"(?i)tags|genres|keywords")
_TAG_MARKS = re.compile(r"[|;]|^\[|,[^\s0-9]")
_UNSEEN = ("Cc", "Cf")  # These are Unicode's control and format characters.
_SHOWN = 3
_LEAST_CAPTIONS = 20  # A few rows may well have a class each.
_SENTENCE_WORDS = 4
# Below these numbers of rows, a list with one image of each class is likelier than a count. The key
# is the first number. ImageNet's classes run from 0 to 999.
_LEAST_COUNTED = {0: 1001, 1: 20}


def bookkeeping_columns(names: list[str]) -> list[str]:
    return [n for n in names if _SPLIT.fullmatch(n) or (len(names) > 1 and _ABOUT_ROW.fullmatch(n))]


def size_columns(names: list[str]) -> list[str]:
    """These are more often the image's size than a part of its label, unless it is a box."""
    sizes = list(filter(_SIZE.fullmatch, names))
    return sizes if len(sizes) >= 2 and not box_columns(names) else []


def box_columns(names: Iterable[str]) -> list[str]:
    names = list(names)
    parts = list(filter(_BOX_PART.fullmatch, names))
    return parts if len(parts) >= 4 else list(filter(_WHOLE_BOX.fullmatch, names))


def counts_the_rows(values: NDArray[Any], least: int | None = None) -> bool:
    """`least` replaces the usual number of rows below which this may be chance."""
    if values[0] not in _LEAST_COUNTED or len(values) < (least or _LEAST_COUNTED[values[0]]):
        return False
    return bool(values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all())


def other_than_classes(found: Classes, header: str, unit: str) -> Message | None:
    """Say if the labels that were taken for classes seem to be captions or tags."""
    names = found.first_lines
    if _are_captions(names, len(found)):
        return Message(
            f"{len(found):,} rows have {len(names):,} different labels. For captions or other "
            "text, pass ",
            column_as(header, "text"),
            ". If they are classes, pass ",
            column_as(header, "class"),
            ". For several tags in a cell, pass ",
            column_as(header, "tags"),
        )
    name = _combination(names, header)
    if not name:
        return None
    return Message(
        f"{name!r} ({unit} {names[name]}) seems to be several tags. For a vector of tags, pass ",
        column_as(header, "tags"),
        ". To have a class for each combination, pass ",
        column_as(header, "class"),
    )


def _are_captions(names: Collection[str], rows: int) -> bool:
    if len(names) <= 0.8 * rows:
        return False
    words = median_low(len(name.split()) for name in names)
    return rows >= _LEAST_CAPTIONS or words >= _SENTENCE_WORDS


def _combination(names: Collection[str], header: str) -> str | None:
    """Return a name that seems to be several tags."""
    parts = {name: listed_tags(name) or name.split() for name in names}
    combined = [name for name in names if len(parts[name]) > 1]
    for name in combined:
        if _TAG_MARKS.search(name) or sum(part in names for part in parts[name]) > 1:
            return name
    sharing = _sharing_parts([name for name in combined if "," in name], parts)
    if sharing is not None:
        return sharing
    # Names such as "sea lion" bring new words, whereas combinations use the same few again.
    has_few_words = len({part for each in parts.values() for part in each}) < len(names)
    return combined[0] if combined and (has_few_words or _TAGS_NAME.fullmatch(header)) else None


def _sharing_parts(listed: list[str], parts: Mapping[str, list[str]]) -> str | None:
    """Return one of these names with commas, if most of them share their parts with others.

    Few of ImageNet's names, such as "tench, Tinca tinca", do so.
    """
    uses = Counter(part for name in parts for part in set(listed_tags(name) or [name]))

    def shares(name: str) -> bool:
        has_a_class_as_part = any(part in parts for part in parts[name])
        return has_a_class_as_part or all(uses[part] > 1 for part in parts[name])

    sharing = list(filter(shares, listed))
    return sharing[0] if len(sharing) > len(listed) / 2 else None


def second_spellings(
    first_lines: Mapping[str, int | None], known: Sequence[str], unit: str
) -> Message | None:
    """Describe the class names that differ from an earlier one only in how they are written."""

    def placed(name: str) -> str:
        if name not in first_lines:
            return f"{name!a} of another split"
        return (
            ascii(name) if first_lines[name] is None else f"{name!a} ({unit} {first_lines[name]})"
        )

    seen = {_plain(name): name for name in known}
    found = [
        f"{placed(name)} and {placed(first)}"
        for name in first_lines
        if composed(first := seen.setdefault(_plain(name), name)) != composed(name)
    ]
    if not found:
        return None
    pairs = "; ".join(found[:_SHOWN])
    if len(found) > _SHOWN:
        pairs += f", and {len(found) - _SHOWN} more pairs"
    return Message(
        f"these look like two spellings of one class: {pairs}. Correct them. If they really are "
        "different classes, list all classes in ",
        Option("classes"),
    )


def _plain(name: str) -> str:
    visible = "".join(c for c in name if c.isspace() or unicodedata.category(c) not in _UNSEEN)
    text = unicodedata.normalize("NFC", visible)
    if len(text) <= 2:
        return text  # In a dataset of letters, "a", "A" and "á" are three classes.
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text.strip(" '\"").rstrip(" .,;:"))
