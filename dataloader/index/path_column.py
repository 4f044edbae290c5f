"""Choosing the column that names the images, where several could.

That a column's values exist on the disk does not settle it. Masks exist too, and where the images
are named 1.jpg, 2.jpg and so on, every column of small numbers seems to name them. So the columns
that fit are narrowed down by one preference after another. A preference that no column meets is
passed over.
"""

import re
from collections.abc import Callable

from dataloader.index.files import ImageFinder, has_suffix, sample
from dataloader.index.first_rows import (
    LABEL_LIKE,
    PATH_NAME,
    ROW_NUMBER_NAME,
    SplitLines,
    column,
    counts_up,
    is_mxnet,
    mostly,
    usual_width,
)
from dataloader.index.reading import Columns

_IMAGE_LIKE = re.compile(r"(?i)ima?g|file|photo|pic")


def path_column(
    file: str, images: ImageFinder, guess: int, header: list[str], rows: SplitLines, asked: Columns
) -> int:
    """`asked` are the columns that the user has named as the label."""
    width = usual_width(rows)
    has_header = len(header) >= width
    names = (header if has_header else []) + [""] * width
    free = _free_columns(sorted({*range(min(width, 32)), guess}), names, asked)
    values = {at: set(sample(column(rows, at))) - {""} for at in free}
    found = {at: sum(map(images.has, values[at])) for at in free}
    suffixed = [at for at in free if mostly(map(has_suffix, values[at]))]
    choices = [at for at in free if found[at]] or suffixed
    if not choices:
        named = (at for at in free if PATH_NAME.fullmatch(names[at]))
        return guess if guess in free else next(named, guess)

    whole = [at for at in choices if at in suffixed or any(map(images.has_exactly, values[at]))]
    if whole:
        return _named_like_paths(whole, names)[0]
    choices = _named_like_paths(choices, names)
    if not has_header and width > 2 and is_mxnet(file, rows) and width - 1 in choices:
        return width - 1
    choices = _likeliest_ids(choices, names, rows, found)
    are_numbered = width > 2 and len(rows) > 2 and counts_up(column(rows, 0))
    if len(choices) > 1 and (has_header or are_numbered):
        raise ValueError(
            f"any of the columns {[names[at] or at for at in choices]} may name the images. "
            "In a header, call the right one 'path', or write the extensions"
        )
    return choices[0]


def _free_columns(columns: list[int], names: list[str], asked: Columns) -> list[int]:
    taken = {str(label).casefold() for label in asked}
    return [at for at in columns if not taken & {str(at), names[at].casefold()}]


def _named_like_paths(choices: list[int], names: list[str]) -> list[int]:
    choices = _prefer(choices, lambda at: not LABEL_LIKE.search(names[at]))
    return _prefer(choices, lambda at: PATH_NAME.fullmatch(names[at]) and not _is_id(names[at]))


def _likeliest_ids(
    choices: list[int], names: list[str], rows: SplitLines, found: dict[int, int]
) -> list[int]:
    """These columns have no extensions. `found` counts the images that each of them names."""
    choices = _prefer(
        choices, lambda at: _is_id(names[at]) or not ROW_NUMBER_NAME.fullmatch(names[at])
    )
    choices = _prefer(choices, lambda at: _is_id(names[at]) or _IMAGE_LIKE.search(names[at]))
    most_found = max(found[at] for at in choices)
    choices = _prefer(choices, lambda at: 2 * found[at] > most_found)
    return _prefer(choices, lambda at: len(set(column(rows, at))) == len(rows))


def _prefer(choices: list[int], test: Callable[[int], object]) -> list[int]:
    return list(filter(test, choices)) or choices


def _is_id(name: str) -> bool:
    return name.casefold() == "id"
