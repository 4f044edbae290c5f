"""How an image list gives datasets that have only some of its rows."""

import copy
from collections.abc import Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dataloader.core.errors import warn
from dataloader.vision.columns import select
from dataloader.vision.index import Index
from dataloader.vision.splitting import RowNumbers, chosen_rows, split_rows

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

        It has the same `classes`, and its own `transform`, `paths` and `targets`.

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

        Args:
            fractions: The parts' shares, which add up to 1, or their numbers of rows.
            seed: The same seed gives the same parts, on every machine.
            stratify: Whether each class is shared out in proportion. Or a value for each row, to
                be shared out in place of the class.
            groups: A value for each row, such as its patient. Rows with one value stay together.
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
        parts = split_rows(len(self._index), fractions, seed, stratify, groups)
        return list(map(self._with_rows, parts))

    def _require_plain_rows(self) -> None:
        """Only a subclass itself knows which of its attributes have an entry for each row."""
        name, size = type(self).__name__, len(self._index)
        if len(self) != size:
            raise TypeError(f"{name} picks its own rows, so use a Subset or random_split")
        for key, value in vars(self).items():
            is_column = isinstance(value, list | tuple) or getattr(value, "shape", ()) != ()
            is_ours = key in ("targets", "classes", "_extra_fields")
            if is_column and not is_ours and len(value) == size and self._makes_own_samples():
                warn(
                    f"{name}.{key} seems to have an entry for each row, but the parts get all of "
                    "it, in its old order. Cut it yourself, or use a Subset or random_split"
                )

    def _with_rows(self: _D, rows: RowNumbers) -> _D:
        part = copy.copy(self)
        index = self._index._select(rows)
        if self.targets is not self._index.targets:
            index.targets = select(self.targets, rows)
        vars(part).update(_index=index, targets=index.targets, classes=copy.copy(self.classes))
        for name, value in vars(self).items():  # A transform may be one of the dataset's methods.
            if isinstance(value, MethodType) and value.__self__ is self:
                vars(part)[name] = MethodType(value.__func__, part)
        return part
