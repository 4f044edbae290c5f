"""Writing an index file's good rows, or those of one split."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dataloader.cli.output import as_cell, as_table, listed, write_list
from dataloader.index import tags
from dataloader.index.box_column import Boxes
from dataloader.index.columns import Paths, label_at
from dataloader.index.doubts import second_spellings
from dataloader.index.labels import Missing, in_order
from dataloader.index.result import Index
from dataloader.index.text import Text
from dataloader.storage.urls import with_slashes


def write_some_rows(
    index: Index,
    *,
    good: list[int],
    bad_lines: set[int],
    file: str,
    output: str,
    missing: Missing,
    is_loose: bool,
) -> None:
    """Write into `file` what is to become `output`.

    Beside the original, lines are copied. Elsewhere the paths are rewritten: they start from
    `output`'s folder if the images are loose local files, and else from the root.
    """
    spell = (
        partial(listed, file=os.path.abspath(output)) if is_loose else partial(_below, index.root)
    )
    is_beside = os.path.isfile(index.file) and os.path.samefile(
        os.path.dirname(os.path.abspath(output)), os.path.dirname(index.file)
    )
    if is_beside and index._unit == "line":
        kept = _lines_of(index, good)
        left_out = bad_lines | _lines_of(index, range(len(index))) - kept
        text = "".join(_copied_lines(index, kept, left_out))
    elif isinstance(index.targets, Boxes):
        text = as_table(_box_table(index, good, spell), ",")
    else:
        text = as_table(_table(index, good, spell, missing), ",")
    write_list(file, text, _classes_to_note(index, good))


def _classes_to_note(index: Index, rows: list[int]) -> list[str]:
    """Return none if these rows by themselves would give each class its number."""
    if index.classes is None or not isinstance(index.targets, np.ndarray | Boxes):
        return []
    names = index.classes
    targets = index._select(np.array(rows, np.int64)).targets
    if isinstance(targets, Boxes):
        # The first class is the background.
        names = names[1:]
        numbers = targets.labels - 1
    else:
        numbers = np.flatnonzero(targets.any(axis=0)) if index._has_tags else targets
    has_all = np.isin(np.arange(len(names)), numbers).all()
    is_doubtful = second_spellings(dict.fromkeys(names), (), "") is not None
    return [] if has_all and names == in_order(names) and not is_doubtful else names


def _lines_of(index: Index, rows: Iterable[int]) -> set[int]:
    boxes = index.targets
    if isinstance(boxes, Boxes) and boxes.lines is not None:
        return {line for row in rows for line in boxes.lines[boxes.rows_of(row)].tolist()}
    return {index.lines[row] for row in rows}


def _copied_lines(index: Index, good: set[int], bad: set[int]) -> Iterator[str]:
    with open(index.file, "rb") as raw:
        text = Text(index.file, raw, index.encoding)
        quoted = False  # This is true inside a bad row's field that has several lines.
        for number, line in text.lines():
            if number in bad:
                quoted = line.count('"') % 2 == 1
            elif quoted and number not in good:
                quoted = line.count('"') % 2 == 0
            elif number > text.notes.lines:
                quoted = False
                yield f"{line}\n"


def _below(root: str, path: str) -> str:
    return as_cell(with_slashes(path).removeprefix(f"{with_slashes(root)}/"))


def _box_table(index: Index, good: list[int], spell: Callable[[str], str]) -> Iterator[list[Any]]:
    yield ["path", "xmin", "ymin", "xmax", "ymax", "label"]
    for row in good:
        path = spell(index.paths[row])
        target = index.targets[row]
        for box, label in zip(target["boxes"].tolist(), target["labels"].tolist(), strict=True):
            yield [path, *box, index.classes[label] if index.classes else label]
        if not len(target["labels"]):
            yield [path, *[""] * 5]


def _table(
    index: Index, good: list[int], spell: Callable[[str], str], missing: Missing
) -> Iterator[list[Any]]:
    yield ["path"] if index.targets is None else ["path", "label"]
    for row in good:
        label = label_at(index.targets, row)
        if isinstance(index.targets, Paths):
            label = spell(label)
        elif index._has_tags and index.classes is not None:
            label = tags.as_cell([index.classes[number] for number in np.flatnonzero(label)])
        elif isinstance(label, np.ndarray):
            label = str(label.tolist())
        elif index.classes is not None:
            is_blank = label == missing and label not in range(len(index.classes))
            label = "" if is_blank else index.classes[label]
        yield [spell(index.paths[row]), *([] if label is None else [label])]
