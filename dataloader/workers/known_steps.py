"""Which functions count as steps of a sample: readers, decoders, and the dataset's transforms.

Each is known by its identity. The user's own `open` or `read` may do anything, and advice to buy
faster storage would then be wrong.
"""

import functools
import inspect
import io
import math
import os
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
from PIL import ImageFile

from dataloader.core.references import attributes
from dataloader.core.steps import DECODE, MARKED, READ, StepMark
from dataloader.core.walk import Parts, Reference, walk
from dataloader.fusion.cached.loading import is_uncompressed

# These are looked up in the modules that the program has imported.
_READERS = {
    "io": ("open",),
    "os": ("open", "read", "readv", "pread", "preadv"),
    "numpy": ("fromfile",),
    "urllib.request": ("urlopen",),
    "urllib3.connectionpool": ("HTTPConnectionPool.urlopen",),
    "fsspec.spec": ("AbstractFileSystem.open", "AbstractFileSystem.read_bytes"),
    "torchvision.io.image": ("read_file",),
}
_DECODERS = {
    "PIL.Image": ("open",),
    "cv2": ("imread", "imdecode"),
    "torchvision.io.image": (
        "decode_image",
        "decode_jpeg",
        "decode_png",
        "decode_webp",
        "decode_gif",
    ),
    "torchcodec.decoders": (
        "decode_image",
        "decode_jpeg",
        "decode_png",
        "decode_webp",
        "decode_gif",
        "decode_avif",
        "decode_heic",
    ),
    "imageio": ("imread",),
    "imageio.v2": ("imread",),
    "imageio.v3": ("imread",),
    "skimage.io": ("imread",),
    "tifffile": ("imread",),
    "matplotlib.image": ("imread",),
}
READING = ("read", "readall", "readinto")  # These are methods of a file object.
# The classes that are written in C derive from this, and not from `IOBase` itself.
_FILE_BASE = io.IOBase.__base__
_IN_MEMORY = (io.BytesIO, io.StringIO)
_HOLDERS = ("transform", "transforms", "target_transform", "lambd", "_modules")
_MOST_PARTS = 64
_READ_MARK = StepMark(READ)
_DECODE_MARK = StepMark(DECODE)


def known_marks() -> Mapping[int, StepMark]:
    """They go by the id of a function's code, or of the function itself if it is built in."""
    return _marks_among(len(sys.modules))


@functools.lru_cache(1)
def _marks_among(modules: int) -> dict[int, StepMark]:
    """The argument only shows that the program has imported more."""
    marks = dict(MARKED)
    for table, mark in ((_READERS, _READ_MARK), (_DECODERS, _DECODE_MARK)):
        for module, names in table.items():
            marks.update(dict.fromkeys((_identity(_look_up(module, name)) for name in names), mark))
    for plugin in _with_subclasses(ImageFile.ImageFile):
        marks[_identity(vars(plugin).get("load"))] = _DECODE_MARK
    marks.pop(id(None), None)
    return marks | MARKED


def mark_of_builtin(function: Any, marks: Mapping[int, StepMark]) -> StepMark | None:
    if type(function) is BuiltinFunctionType and function.__name__ in READING:
        owner = type(function.__self__)
        if _is_file_class(owner) and not issubclass(owner, _IN_MEMORY):
            return _READ_MARK
    return marks.get(id(function))


def mark_of_reading(owner: Any) -> StepMark | None:
    """A file object may be written in Python, as those of fsspec, zipfile and http are."""
    return _READ_MARK if _is_file_class(type(owner)) else None


def bytes_of_image(image: Any) -> int:
    """Tell how large a decoder's result is, if a cache could hold it."""
    kind = type(image)
    if issubclass(kind, ImageFile.ImageFile):
        return 0 if is_uncompressed(image) else math.prod(image.size) * len(image.getbands())
    is_array = kind is np.ndarray or (kind.__module__, kind.__name__) == ("torch", "Tensor")
    return int(image.nbytes) if is_array else 0


def steps_in(holder: Any) -> list[Any]:
    """List what an object holds as its transforms, and the steps inside those at any depth."""
    found = (reference.value for reference in walk(holder, _held_steps))
    return list(filter(callable, islice(found, 1, None)))


def title_of_step(step: Any) -> str:
    step = function_of(step)
    if type(step) is not FunctionType:
        return type(step).__name__
    code = step.__code__
    if code.co_name != "<lambda>":
        return code.co_name
    return f"the lambda in {os.path.basename(code.co_filename)}, line {code.co_firstlineno}"


def function_of(step: Any) -> Any:
    """Look through a `partial` and a bound method."""
    if type(step) is functools.partial:
        step = step.func
    return step.__func__ if type(step) is MethodType else step


def _held_steps(reference: Reference) -> Parts:
    value = reference.value
    if type(value) in (list, tuple):
        return enumerate(value[:_MOST_PARTS])
    if type(value) in (dict, OrderedDict):
        return islice(value.items(), _MOST_PARTS)
    if reference.holder is not None and not callable(value):
        return ()
    held = attributes(value)
    return [(name, dict.get(held, name)) for name in _HOLDERS]


def _is_file_class(kind: type) -> bool:
    # Unlike `issubclass`, this runs none of a metaclass's code.
    return any(base is _FILE_BASE for base in kind.__mro__)


def _look_up(module: str, name: str) -> Any:
    """This calls no `__getattr__`, which might import a part of the library."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _identity(function: Any) -> int:
    function = inspect.unwrap(function)
    return id(function.__code__ if type(function) is FunctionType else function)


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
