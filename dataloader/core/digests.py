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
    elif (elements := _elements(value, most)) is not None:
        yield f"{elements.dtype.str}{tuple(value.shape)}".encode()
        yield elements.tobytes()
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


def _elements(value: Any, most: int) -> Any:
    """Return up to `most` elements of an array or tensor. A sketch waits for no GPU."""
    torch = sys.modules.get("torch")
    paddle = sys.modules.get("paddle")
    is_whole = most == sys.maxsize
    if torch is not None and isinstance(value, torch.Tensor):
        if not (is_whole or value.is_cpu):
            return np.empty(0)
        flat = value.detach().as_subclass(torch.Tensor).reshape(-1)
        # `numpy()` on the tensor's own memory would keep the user from resizing it.
        kind = torch.float32 if flat.dtype == torch.bfloat16 else flat.dtype
        return flat[:: _step(len(flat), most)].to("cpu", kind, copy=True).numpy()
    if paddle is not None and isinstance(value, paddle.Tensor):
        value = value.numpy() if is_whole or value.place.is_cpu_place() else np.empty(0)
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        return None
    return value if value.size <= most else value.flat[:: _step(value.size, most)]


def _step(size: int, most: int) -> int:
    """It is odd, so that it seldom stays in one column of an image."""
    return size // most + 1 | 1


def _parts(value: Any) -> list[Any] | tuple[Any, ...] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, set | frozenset):  # Its order differs between processes.
        return sorted(map(sketch, value))
    return value.ravel().tolist() if isinstance(value, np.ndarray) else None
