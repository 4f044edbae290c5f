"""How an image list gives datasets that have only some of its rows."""

import copy
from collections.abc import Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dataloader.index.columns import select
from dataloader.index.result import Index
from dataloader.index.splitting import RowNumbers, chosen_rows, image_groups, split_rows
from dataloader.vision.own_rows import own_use_of_rows

_D = TypeVar("_D", bound="SelectableRows")


class SelectableRows:
    """The image list defines what these methods need."""

    if TYPE_CHECKING:
        targets: Any
        _index: Index

        @property
        def classes(self) -> list[str] | None: ...
        @property
        def _has_spatial_labels(self) -> bool: ...
        def __len__(self) -> int: ...
        def _makes_own_samples(self) -> bool: ...

    def select(self: _D, indices: Any) -> _D:
        """Return a dataset of the same class that has only these rows, in this order.

        It has the same `classes` and cache, and its own `transform`, `paths` and `targets`.

        Args:
            indices: Row numbers, a slice, or a flag for each row.
        """
        self._require_plain_rows()
        return self._with_rows(chosen_rows(indices, len(self._index)))

    def split(
        self: _D,
        fractions: Sequence[float],
        *,
        seed: int = 0,
        stratify: Any = False,
        groups: Any = None,
    ) -> list[_D]:
        """Deal the rows out at random, into datasets such as `select` returns.

        The rows of each part keep their order. With groups or repeated images, the sizes and
        proportions are only as near as those allow.

        Args:
            fractions: The parts' shares, which add up to 1, or their numbers of rows.
            seed: The same seed gives the same parts, on every machine.
            stratify: Whether each class is shared out in proportion. Or a value for each row, to
                be shared out in place of the class.
            groups: A value for each row, such as its patient. Rows with one value stay together.
                So do the rows of one image, unless this is False.
        """
        self._require_plain_rows()
        if isinstance(stratify, bool | np.bool_):
            is_float = getattr(getattr(self.targets, "dtype", None), "kind", "") == "f"
            if stratify and (self.targets is None or self._has_spatial_labels or is_float):
                raise ValueError(
                    "stratify=True needs labels that are classes or integers. Pass a value for "
                    "each row instead"
                )
            stratify = self.targets if stratify else None
        groups = None if groups is False else image_groups(self._index.paths, groups)
        parts = split_rows(len(self._index), fractions, seed, stratify, groups)
        return list(map(self.select if self._selects_itself() else self._with_rows, parts))

    def _selects_itself(self) -> bool:
        return type(self).select is not SelectableRows.select

    def _require_plain_rows(self) -> None:
        """Only a subclass itself knows which of its values have an entry for each row."""
        name = type(self).__name__
        if len(self) != len(self._index):
            raise TypeError(f"{name} picks its own rows, so use a Subset or random_split")
        if self._selects_itself() or not self._makes_own_samples() or not len(self):
            return
        use = own_use_of_rows(self._with_rows(np.arange(len(self))))
        if use:
            raise TypeError(
                f"{name} may look up values of its own by row, and a part would pair its images "
                f"with other rows' values: {use}. Use a Subset or random_split, or override "
                "select to cut those values too"
            )

    def _with_rows(self: _D, rows: RowNumbers) -> _D:
        part = copy.copy(self)
        index = self._index._select(rows)
        if self.targets is not self._index.targets:
            index.targets = select(self.targets, rows)
        vars(part).update(_index=index, targets=index.targets, classes=copy.copy(self.classes))
        if "_loader_sizes" in vars(self):
            exif, sizes = vars(self)["_loader_sizes"]
            vars(part)["_loader_sizes"] = exif, sizes[rows]
        for name, value in vars(self).items():  # A transform may be one of the dataset's methods.
            if isinstance(value, MethodType) and value.__self__ is self:
                vars(part)[name] = MethodType(value.__func__, part)
        return part
