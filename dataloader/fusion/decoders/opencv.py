"""The stand-ins for `cv2.imread` and `cv2.imdecode`, which try a cache and then our readers."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from dataloader.core.compiling import uncompiled
from dataloader.core.stand_ins import original_of
from dataloader.core.steps import DECODE, timed_as
from dataloader.core.switch import is_fusing
from dataloader.core.trials import Trial
from dataloader.fusion.cached.access import this_thread
from dataloader.fusion.cached.arrays import ArrayKind, Memory, decode_once
from dataloader.fusion.decoders.reading import SIGNATURES, ForeignDecoder, read_as
from dataloader.pixels.formats import PNG
from dataloader.storage.cache.origins import Bytes, Origin, origin_of_path
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.spans import Content


@timed_as(DECODE)
def _imread(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    as_written = partial(original, *args, **kwargs)
    path, flags = _arguments("filename", args, kwargs)
    if not isinstance(path, str | os.PathLike) or not _is_opencvs(original):
        return as_written()
    decode = partial(_read_or, as_written, flags, partial(_content_at, path))
    # Some releases refuse any path but a string.
    name = "imread" if isinstance(path, str) else "imread of a path"
    return _through_cache(name, flags, partial(origin_of_path, path), decode)


@timed_as(DECODE)
def _imdecode(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    as_written = partial(original, *args, **kwargs)
    data, flags = _arguments("buf", args, kwargs)
    if not _is_row_of_bytes(data) or flags is None or not _is_opencvs(original):
        return as_written()
    content = data.reshape(-1).data
    decode = partial(_read_or, as_written, flags, lambda: content)
    return _through_cache("imdecode", flags, partial(Bytes, content), decode)


imread = uncompiled(_imread)
imdecode = uncompiled(_imdecode)


def imencode(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if this_thread.access is not None and _is_opencvs(original):
        _, encoded = result
        this_thread.access.encoded_lengths.append(np.size(encoded))
    return result


def _arguments(first: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, int | None]:
    """Return the source and the flags. The source is None if the call has any other form."""
    named = dict(zip((first, "flags"), args, strict=False)) | kwargs
    is_usual = len(named) == len(args) + len(kwargs) and named.keys() <= {first, "flags"}
    if not is_usual or type(named.get("flags", 0)) is not int:
        return None, None
    return named.get(first), named.get("flags")


def _is_row_of_bytes(data: Any) -> bool:
    if type(data) is not np.ndarray or data.dtype != np.uint8 or not data.flags.c_contiguous:
        return False
    return data.size > 0 and data.shape in ((data.size,), (data.size, 1))


def _is_opencvs(function: Any) -> bool:
    """Another library may have put a function of its own there, which could do anything."""
    return type(function) is BuiltinFunctionType


def _through_cache(
    name: str,
    flags: int | None,
    find_origin: Callable[[], Origin | None],
    decode: Callable[[], Any],
) -> Any:
    access = this_thread.access
    origin = None if access is None else find_origin()
    if access is None or origin is None:
        return decode()
    decoder = f"OpenCV {_build()} {name} {'default' if flags is None else flags}"
    return decode_once(access, _ARRAYS, decoder, origin, decode)


def _read_or(as_written: Callable[[], Any], flags: int | None, read: Callable[[], Content]) -> Any:
    if not is_fusing() or _has_own_limits():
        return as_written()
    flags = sys.modules["cv2"].IMREAD_COLOR if flags is None else flags
    decoder = ForeignDecoder("OpenCV", ("OpenCV", flags), partial(_try_imdecode, flags))
    array = read_as(decoder, read())
    if array is None:
        return as_written()
    if array.shape[2] == 1:
        array.resize(array.shape[:2], refcheck=False)  # A view would not own its memory.
    return array


def _content_at(path: Any) -> bytes:
    """Return nothing for a file that our readers would decline at a glance."""
    if not isinstance(path, str) and _try_paths() is not None:
        return b""
    try:
        name = os.fspath(path)
        is_usual = type(name) is str and os.fsencode(name) == name.encode()
        if not is_usual:
            return b""
        with LOCAL_FILES.open(name) as file:
            if not file.read(len(PNG.signature)).startswith(SIGNATURES):
                return b""
            file.seek(0)
            return file.read() if os.fstat(file.fileno()).st_size <= PNG.max_bytes else b""
    except (OSError, TypeError, ValueError):
        return b""


@Trial
def _try_paths() -> None:
    sys.modules["cv2"].haveImageWriter(Path("image.png"))


def _try_imdecode(flags: int, content: bytes) -> Any:
    imdecode = original_of(sys.modules["cv2"].imdecode)
    if not _is_opencvs(imdecode):
        return None
    image = imdecode(np.frombuffer(content, np.uint8), flags)
    return image.reshape(*image.shape, 1) if image.ndim == 2 else image


@functools.cache
def _has_own_limits() -> bool:
    return any(name.startswith("OPENCV_IO_MAX_IMAGE") for name in os.environ)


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
