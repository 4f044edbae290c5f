"""A cache and our readers, behind the image decoders of torchvision and torchcodec.

Their public functions are mostly imported by name, so a stand-in for those would seldom be called.
But each ends in one of torch's operators. Such an operator is an object, and gets a subclass whose
`__call__` has the stand-in. The functions still check their arguments and give their warnings, and
TorchScript still finds the operator that it knows.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.core.compiling import is_under_compile
from dataloader.core.memory import memory_at
from dataloader.core.steps import DECODE, timed_as
from dataloader.core.switch import is_fusing
from dataloader.fusion.cached.access import is_caching, this_thread
from dataloader.fusion.cached.arrays import ArrayKind, Memory, decode_once
from dataloader.fusion.decoders.reading import ForeignDecoder, read_as
from dataloader.storage.cache.origins import Bytes


class _Library(NamedTuple):
    package: str
    module: str  # Once this has been imported, the operators exist.
    namespace: str
    operators: tuple[str, ...]


_DECODERS = ("decode_jpeg", "decode_png", "decode_webp", "decode_gif")
_LIBRARIES = (
    _Library(
        package="torchvision",
        module="torchvision.io.image",
        namespace="image",
        operators=(*_DECODERS, "decode_image", "encode_jpeg", "encode_png"),
    ),
    _Library(
        package="torchcodec",
        module="torchcodec.decoders",
        namespace="torchcodec_ns",
        operators=(*_DECODERS, "decode_avif", "decode_heic"),
    ),
)


_names: dict[Any, str] = {}  # Each operator that has a subclass is here, with its version.


def classes_of_operators() -> Iterator[type]:
    """Give the operators that have been loaded their subclasses, and yield the new ones."""
    for library in _LIBRARIES:
        if library.module not in sys.modules:
            continue
        version = getattr(sys.modules.get(library.package), "__version__", None)
        loaded = vars(_namespace_of(library))
        for name in library.operators:
            packet = loaded.get(name)
            if packet is None or packet in _names or version is None:
                continue
            for operator in (packet, packet.default):
                _names[operator] = f"{library.package} {version} {name}"
                operator.__class__ = _subclass_of(operator.__class__)
                yield type(operator)


@functools.cache
def _namespace_of(library: _Library) -> Any:
    namespace = getattr(sys.modules["torch"].ops, library.namespace)
    for name in library.operators:
        getattr(namespace, name, None)  # It holds an operator only once that has been asked for.
    return namespace


@functools.cache
def _subclass_of(kind: type) -> type:
    return type(kind.__name__, (kind,), {"__module__": kind.__module__})


def serves(operator: Any, /, *args: Any, **kwargs: Any) -> bool:
    if is_under_compile() or not (is_caching() or is_fusing()) or kwargs or not args:
        return False
    torch = sys.modules["torch"]
    data, *options = args
    if type(data) is not torch.Tensor or any(type(each) not in (int, bool) for each in options):
        return False
    is_recorded = torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
    return not is_recorded and data.is_cpu and data.dtype == torch.uint8


@timed_as(DECODE)
def call(original: Callable[..., Any], operator: Any, data: Any, /, *options: int) -> Any:
    access = this_thread.access
    name = _names[operator]
    as_written = partial(original, operator, data, *options)
    if "encode" in name:
        encoded = as_written()
        if access is not None:
            access.encoded_lengths.append(encoded.numel())
        return encoded
    if data.dim() != 1 or not data.numel() or not data.is_contiguous():
        return as_written()
    content = memory_at(data.data_ptr(), data.numel())
    decoder = ForeignDecoder(
        library=name.partition(" ")[0],
        key=f"{name} {options}",
        decode=partial(_try, original, operator, options),
    )

    def decode() -> Any:
        array = read_as(decoder, content)
        return as_written() if array is None else _as_tensor(array)

    if access is None:
        return decode()
    return decode_once(access, _TENSORS, str(decoder.key), Bytes(content), decode)


def _as_tensor(array: NDArray[np.uint8]) -> Any:
    return sys.modules["torch"].from_numpy(array.transpose(2, 0, 1))


def _try(original: Callable[..., Any], operator: Any, options: Any, content: bytes) -> Any:
    data = sys.modules["torch"].frombuffer(bytearray(content), dtype=sys.modules["torch"].uint8)
    return original(operator, data, *options).permute(1, 2, 0).numpy()


def _describe(image: Any) -> tuple[Any, memoryview] | None:
    if type(image) is not sys.modules["torch"].Tensor or not image.is_cpu or not image.numel():
        return None
    storage = image.untyped_storage()
    dtype = str(image.dtype).removeprefix("torch.")
    count = storage.nbytes() // image.element_size()
    note = dtype, count, tuple(image.shape), image.stride(), image.storage_offset()
    return note, memory_at(storage.data_ptr(), storage.nbytes())


def _allocate(note: Any) -> Memory:
    torch = sys.modules["torch"]
    dtype, count, shape, strides, offset = note
    flat = torch.empty(count, dtype=getattr(torch, dtype), device="cpu")
    return Memory(flat.as_strided(shape, strides, offset), memory_at(flat.data_ptr(), flat.nbytes))


_TENSORS = ArrayKind(_describe, _allocate)
