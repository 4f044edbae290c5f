"""Which column names the images, where several may.

Masks exist too. And where images are numbered, so do row numbers and labels. So the disk alone must
not decide, least of all by a few missing images.
"""

import re
from collections.abc import Callable
from typing import Any

from dataloader.vision.index.places import Places, has_suffix
from dataloader.vision.index.survey import Rows, column, counts_up, mostly, spread, usual_width
from dataloader.vision.index.titles import LABEL_LIKE, ROW_NAMES, is_path_name

_IMAGE_LIKE = re.compile(r"(?i)ima?g|file|photo|pic")


def is_mxnet(file: str, rows: Rows) -> bool:
    return file.lower().endswith(".lst") or all(
        len(row) > 2 and re.fullmatch(r"-?\d+\.0{6}", row[1]) for row in rows
    )


def path_column(
    file: str, best: int, header: list[str], rows: Rows, asked: list[Any], places: Places
) -> int:
    """`best` is the guess so far, and `asked` are the label's columns. Doubt is a ValueError."""
    width = usual_width(rows)
    headed = len(header) >= width
    names = [*header, *[""] * width] if headed else [""] * width
    taken = {str(label).casefold() for label in asked}
    some = {at: set(spread(column(rows, at))) - {""} for at in {*range(min(width, 32)), best}}
    free = [at for at in sorted(some) if not taken & {str(at), names[at].casefold()}]
    found = {at: sum(map(places.has, some[at])) for at in free}
    named = [at for at in free if mostly(map(has_suffix, some[at]))]
    choices = [at for at in free if found[at]] or named
    if not choices:
        titled = (at for at in free if is_path_name(names[at]))
        return best if best in free else next(titled, best)

    def prefer(test: Callable[[int], object]) -> None:
        choices[:] = filter(test, choices) if any(map(test, choices)) else choices

    whole = [at for at in choices if at in named or any(map(places.has_exactly, some[at]))]
    prefer(whole.__contains__)
    prefer(lambda at: not LABEL_LIKE.search(names[at]))
    prefer(lambda at: is_path_name(names[at]) and names[at].casefold() != "id")
    if whole:
        return choices[0]
    if not headed and width > 2 and is_mxnet(file, rows) and width - 1 in choices:
        return width - 1
    prefer(lambda at: names[at].casefold() == "id" or not ROW_NAMES.fullmatch(names[at]))
    prefer(lambda at: names[at].casefold() == "id" or _IMAGE_LIKE.search(names[at]))
    prefer(lambda at: 2 * found[at] > max(found[other] for other in choices))
    prefer(lambda at: len(set(column(rows, at))) == len(rows))
    counts = counts_up(column(rows, 0))
    if len(choices) > 1 and (headed or (width > 2 and counts and len(rows) > 2)):
        rivals = [names[at] or at for at in choices]
        raise ValueError(
            f"any of the columns {rivals} may name the images. In a header, call the right one "
            "'path', or write the extensions"
        )
    return choices[0]
