"""The cache behind `cv2.imread` and `cv2.imdecode`."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from dataloader.core.compiling import uncompiled
from dataloader.core.steps import DECODE, timed_as
from dataloader.fusion.cached.access import this_thread
from dataloader.fusion.cached.arrays import ArrayKind, Memory, decode_once
from dataloader.storage.cache.origins import Bytes, Origin, origin_of_path


@timed_as(DECODE)
def _imread(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    decode = partial(original, *args, **kwargs)
    path, flags = _arguments("filename", args, kwargs)
    if not isinstance(path, str | os.PathLike):
        return decode()
    # Some releases refuse any path but a string.
    name = "imread" if isinstance(path, str) else "imread of a path"
    return _decode(original, name, flags, origin_of_path(path), decode)


@timed_as(DECODE)
def _imdecode(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    decode = partial(original, *args, **kwargs)
    data, flags = _arguments("buf", args, kwargs)
    if not _is_row_of_bytes(data):
        return decode()
    return _decode(original, "imdecode", flags, Bytes(data.reshape(-1).data), decode)


imread = uncompiled(_imread)
imdecode = uncompiled(_imdecode)


def imencode(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if this_thread.access is not None and type(original) is BuiltinFunctionType:
        _, encoded = result
        this_thread.access.encoded_lengths.append(np.size(encoded))
    return result


def _arguments(first: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str]:
    """Return the source and the flags. The source is None if the call has any other form."""
    named = dict(zip((first, "flags"), args, strict=False)) | kwargs
    is_usual = len(named) == len(args) + len(kwargs) and named.keys() <= {first, "flags"}
    if not is_usual or type(named.get("flags", 0)) is not int:
        return None, ""
    return named.get(first), str(named.get("flags", "default"))


def _is_row_of_bytes(data: Any) -> bool:
    if type(data) is not np.ndarray or data.dtype != np.uint8 or not data.flags.c_contiguous:
        return False
    return data.size > 0 and data.shape in ((data.size,), (data.size, 1))


def _decode(
    original: Any, name: str, flags: str, origin: Origin | None, decode: Callable[[], Any]
) -> Any:
    access = this_thread.access
    # Another library may have put a function of its own there, which could do anything.
    if access is None or origin is None or type(original) is not BuiltinFunctionType:
        return decode()
    return decode_once(access, _ARRAYS, f"OpenCV {_build()} {name} {flags}", origin, decode)


@functools.cache
def _build() -> str:
    """Two builds of one release may have other codecs, and variables set their limits."""
    cv2 = sys.modules["cv2"]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("OPENCV_IO"))
    # The rest of the report may differ from one process to the next.
    codecs = cv2.getBuildInformation().partition("Media I/O:")[2].partition("\n\n")[0]
    digest = hashlib.blake2b(ascii((codecs, settings)).encode(), digest_size=8)
    return f"{cv2.__version__} {digest.hexdigest()}"


def _describe(image: Any) -> tuple[Any, memoryview] | None:
    if type(image) is not np.ndarray or not image.size or image.dtype.kind not in "uif":
        return None
    if image.strides != np.empty(image.shape, image.dtype).strides:
        return None
    return (image.dtype.str, image.shape), image.reshape(-1).view(np.uint8).data


def _allocate(note: Any) -> Memory:
    dtype, shape = note
    image = np.empty(shape, dtype)
    return Memory(image, image.data)


_ARRAYS = ArrayKind(_describe, _allocate)
