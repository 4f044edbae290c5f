"""Tensors on their way between processes."""

from pickle import PickleBuffer
from typing import Any

import numpy as np
import torch

# By their size, these stand in for the dtypes that NumPy lacks, such as bfloat16.
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether the tensor is nothing but an array in this process's memory."""
    special = tensor.is_quantized or tensor.is_nested
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not special
    )


def reduce_tensor(tensor: torch.Tensor) -> Any:
    """Pickle only the tensor's own elements, as a buffer that can go to shared memory."""
    if tensor.layout is not torch.strided and not tensor.is_nested:
        return _reduce_sparse(tensor)
    if not is_ordinary(tensor):
        return NotImplemented
    dtype = None
    try:
        array = tensor.numpy(force=True)
    except TypeError:
        dtype = tensor.dtype
        array = tensor.detach().resolve_conj().resolve_neg().view(_BITS[dtype.itemsize]).numpy()
    axes = None
    if not array.flags.c_contiguous:  # A layout such as channels_last is kept.
        order = np.argsort([-stride for stride in array.strides], kind="stable")
        array = np.ascontiguousarray(array.transpose(order))
        axes = np.argsort(order).tolist()
    data = PickleBuffer(array.data) if array.size else bytearray()
    return _rebuild, (data, array.dtype.str, array.shape, axes, dtype, tensor.requires_grad)


def _rebuild(
    data: Any,
    stored: str,
    shape: tuple[int, ...],
    axes: list[int] | None,
    dtype: torch.dtype | None,
    requires_grad: bool,
) -> torch.Tensor:
    array = np.frombuffer(data, stored).reshape(shape)
    tensor = torch.from_numpy(array if axes is None else array.transpose(axes))
    if dtype is not None:
        tensor = tensor.view(dtype)
    return tensor.requires_grad_() if requires_grad else tensor


def sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return a sparse tensor's indices and values. Any other tensor has none."""
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return []


def _reduce_sparse(tensor: torch.Tensor) -> Any:
    # Outside torch.load, torch's own unpickling keeps every sparse tensor in a global list.
    parts = sparse_parts(tensor)
    if not parts:
        return NotImplemented
    if tensor.layout is torch.sparse_coo:
        return _rebuild_coo, (parts, tensor.shape, tensor.is_coalesced())
    return _rebuild_compressed, (parts, tensor.shape, tensor.layout)


def _rebuild_coo(parts: list[torch.Tensor], shape: torch.Size, coalesced: bool) -> torch.Tensor:
    indices, values = parts
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=coalesced, check_invariants=False
    )


def _rebuild_compressed(
    parts: list[torch.Tensor], shape: torch.Size, layout: torch.layout
) -> torch.Tensor:
    major, minor, values = parts
    return torch.sparse_compressed_tensor(
        major, minor, values, shape, layout=layout, check_invariants=False
    )
