"""Hashes of samples, which are equal in every process for samples with equal values."""

import hashlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dataloader.core.references import attributes

_SKETCHED = 1024  # Of a longer array, string or list, a sketch reads about this many entries.
_DEEPEST = 8
_SCALARS = (type(None), bool, int, float, complex)


def digest(value: Any) -> int | None:
    """Hash all of a value, or return None if some of it cannot be read."""
    with suppress(Exception):
        return _hash(_pieces(value, sys.maxsize, 0))
    return None


def sketch(value: Any) -> int:
    """Hash some of a value, at a small cost. Values with different sketches differ."""
    with suppress(Exception):
        return _hash(_pieces(value, _SKETCHED, 0))
    return 0


def _hash(pieces: Iterator[Any]) -> int:
    hashed = hashlib.sha1(usedforsecurity=False)
    for piece in pieces:
        hashed.update(piece)
    return int.from_bytes(hashed.digest()[:8], "little") >> 1


def _pieces(value: Any, most: int, depth: int) -> Iterator[Any]:
    kind = type(value)
    is_whole = most == sys.maxsize
    if kind in _SCALARS or isinstance(value, np.number | np.bool_):
        yield f"{value};".encode()
    elif isinstance(value, str | bytes | bytearray):
        part = value[:: len(value) // most + 1]
        yield b"%d:" % len(value)
        yield part.encode(errors="surrogatepass") if isinstance(part, str) else part
    elif (array := _as_array(value)) is not None:
        yield f"{array.dtype.str}{array.shape}".encode()
        part = array if array.size <= most else array.flat[:: array.size // most + 1 | 1]
        yield np.ascontiguousarray(part).reshape(-1).view(np.uint8)
    elif depth < _DEEPEST and (parts := _parts(value)) is not None:
        yield b"%d(" % len(parts)
        # The entries of a long list share what a sketch may read.
        step = 1 if is_whole else len(parts) // 32 + 1
        for part in parts[::step]:
            yield from _pieces(part, most, depth + 1)
    elif is_whole:
        yield pickle.dumps(value)
    elif depth < _DEEPEST and not hasattr(kind, "tobytes"):  # An image changes as it is loaded.
        yield from _pieces(list(attributes(value).values()), most, depth + 2)


def _as_array(value: Any) -> Any:
    torch = sys.modules.get("torch")
    paddle = sys.modules.get("paddle")
    if torch is not None and isinstance(value, torch.Tensor):
        # `numpy()` on the tensor itself would keep the user from resizing it.
        plain = value.detach().as_subclass(torch.Tensor).cpu()
        return (plain.float() if plain.dtype == torch.bfloat16 else plain.clone()).numpy()
    if paddle is not None and isinstance(value, paddle.Tensor):
        return value.numpy()
    return value if isinstance(value, np.ndarray) and not value.dtype.hasobject else None


def _parts(value: Any) -> list[Any] | tuple[Any, ...] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, set | frozenset):  # Its order differs between processes.
        return sorted(map(sketch, value))
    return value.ravel().tolist() if isinstance(value, np.ndarray) else None
