"""Workers make NumPy batches, and the training process wraps them in tensors without a copy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from dataloader.core.batch_loader import Allocate
from dataloader.core.errors import UnevenBatchError, require_same
from dataloader.workers.collate import collate, map_leaves, merge_numpy
from dataloader.workers.postprocessing import BatchPostprocessor


def _merge(allocate: Allocate, values: Sequence[Any], field: str) -> Any:
    first = values[0]
    if isinstance(first, paddle.Tensor):
        require_same("shape", [tuple(np.shape(value)) for value in values], field)
        return paddle.stack(list(values))
    if isinstance(first, str | bytes):
        return list(values)
    if isinstance(first, np.ndarray | np.generic | Number):
        return merge_numpy(allocate, values, field)
    return NotImplemented


def collate_into(samples: Sequence[Any], allocate: Allocate) -> Any:
    try:
        return collate(samples, partial(_merge, allocate))
    except UnevenBatchError as error:  # `pad_collate` is no cure here, as it makes torch tensors.
        error.args = (str(error).replace("collate_fn=pad_collate", "a collate_fn"),)
        raise


def _rebuilt(change: Callable[[Any], Any], batch: Any) -> Any:
    """Paddle's loader turns every sequence into a list, and every mapping into a dict."""
    if isinstance(batch, np.ndarray | paddle.Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        return {key: _rebuilt(change, value) for key, value in batch.items()}
    if isinstance(batch, Sequence) and not isinstance(batch, str | bytes):
        return [_rebuilt(change, value) for value in batch]
    return batch


def as_places(places: Any) -> list[Any]:
    """Convert None, a name such as "gpu:0", a place, or a list of those."""
    if places is None:
        places = framework._current_expected_place_()
    found = []
    for given in places if isinstance(places, list | tuple) else [places]:
        found.append(core.Place())
        try:
            place = framework._get_paddle_place(given) if isinstance(given, str) else given
            found[-1].set_place(place)
        except Exception as error:  # Paddle's own error message can raise AttributeError.
            problem = (
                f"{given!r} is no place that this build of Paddle has, such as 'cpu' or 'gpu:0'"
            )
            raise ValueError(problem) from error
    if not found:
        raise ValueError("places must name at least one place")
    return found


class PaddlePostprocessor(BatchPostprocessor):
    """`ahead` is whether to copy to an accelerator before the loop asks. `borrowed` is whether
    a batch's arrays may still be the dataset's or the `collate_fn`'s own."""

    def __init__(
        self, transform: Callable[[Any], Any] | None, place: Any, ahead: bool, borrowed: bool
    ) -> None:
        super().__init__(transform)
        self._place = place
        self._borrowed = borrowed
        self._dynamic = paddle.in_dynamic_mode()
        self._expected = framework._current_expected_place()
        copies_ahead = ahead and self._dynamic and not place.is_cpu_place()
        self.has_work = copies_ahead or transform is not None

    def _copy_leaf(self, value: Any) -> Any:
        return value.clone() if isinstance(value, paddle.Tensor) else super()._copy_leaf(value)

    def prepare(self, batch: Any) -> Any:
        if not self._dynamic:
            return super().prepare(batch)
        framework._set_dygraph_tracer_expected_place(self._expected)  # Paddle keeps it per thread.
        batch = _rebuilt(self._loaded, batch)
        if self.transform is None:
            return batch
        return map_leaves(partial(self._tensor, True), self.transform(batch), keep_tuples=True)

    def hand_over(self, batch: Any) -> Any:
        if self.has_work or not self._dynamic:
            return batch
        return _rebuilt(self._loaded, batch)

    def _loaded(self, value: Any) -> Any:
        """As in Paddle, no gradient flows back into a dataset."""
        if isinstance(value, paddle.Tensor):
            value = value.detach().clone() if self._borrowed else value.detach()
        return self._tensor(self._borrowed, value)

    def _tensor(self, borrowed: bool, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biufc":
                raise TypeError(f"a batch holds an array of {value.dtype}, which no tensor can")
            array = np.require(value, value.dtype.newbyteorder("="), ["C", "A", "W"])
            shared = borrowed and np.may_share_memory(array, value)
            value = paddle.from_dlpack(array.copy() if shared else array)
        if not isinstance(value, paddle.Tensor):
            return NotImplemented
        return value if value.place._equals(self._place) else value._copy_to(self._place, True)


def for_executor(batch: Any, place: Any, names: list[str] | None) -> Any:
    """Give a batch to a static graph by position, or by the names of its inputs."""

    def dense(array: Any) -> Any:
        tensor = core.DenseTensor()
        tensor.set(np.asarray(array), core.CPUPlace())
        return tensor if place.is_cpu_place() else tensor._copy(place)

    if names is None:
        return _rebuilt(dense, batch)
    arrays: list[Any] = []
    _rebuilt(arrays.append, batch)
    if len(arrays) != len(names):
        raise ValueError(f"feed_list names {names}, but a batch has {len(arrays)} arrays")
    return dict(zip(names, map(dense, arrays), strict=True))
