"""What reading an index gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.rows import Rows
from dataloader.core.stored import Keys, Stored
from dataloader.index.columns import label_at, select
from dataloader.storage.source import Source


@dataclass(eq=False, repr=False)
class Index(Rows[tuple[str, Any]], Stored):
    """The rows of an index file. `index[i]` is `(path, label)`."""

    # The source may hold credentials, which a saved index must not.
    _stored_as: ClassVar[Keys] = {"_unit": "unit", "_has_tags": "has tags", "_source": None}

    file: str
    root: str
    paths: Sequence[str]  # The paths are absolute.
    targets: Any  # This has a label for each row, or is None.
    lines: Sequence[int]  # Each row came from this line of the file, or this row of a list.
    classes: list[str] | None = None  # These are the labels' names, if they have any.
    encoding: str = "utf-8"
    _unit: str = "line"
    _source: Source | None = None
    _has_tags: bool = False  # If so, each label has a 0 or a 1 for each of the classes.

    def __len__(self) -> int:
        return len(self.paths)

    def _row(self, row: int) -> tuple[str, Any]:
        return self.paths[row], label_at(self.targets, row)

    def __repr__(self) -> str:
        return f"<index of {len(self)} images from {self.file}>"

    def _place(self, row: int) -> str:
        return f"{self.file}, {self._unit} {self.lines[row]}"

    def _select(self, rows: NDArray[np.int64]) -> "Index":
        paths, targets, lines = (select(c, rows) for c in (self.paths, self.targets, self.lines))
        return replace(self, paths=paths, targets=targets, lines=lines)
