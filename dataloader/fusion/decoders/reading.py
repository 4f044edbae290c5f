"""Our readers in the place of a decoder that turns a whole file into an array.

What a decoder's flags mean is observed. It decodes some small files of one kind, and the reader
serves that kind if one order of its channels gives all those results. So a flag that shrinks an
image, keeps its alpha or makes it grey leaves the call to the decoder.
"""

import io
import re
import struct
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from dataloader.core.sizes import Size
from dataloader.core.switch import is_fusing
from dataloader.core.tally import image_counts
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.pending import note_gain
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.formats import JPEG, PNG
from dataloader.pixels.images import LARGE_PIXELS, Pixels
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.pixels.readers import ReadOptions
from dataloader.storage.spans import Content

SIGNATURES = (JPEG.signature, PNG.signature)

_DECLINED = "small, progressive, turned, unusual, or neither JPEG nor PNG"
_MOST_PIXELS = 1 << 27  # Beyond these, some decoders have limits of their own.
_LONGEST_SIDE = 65500
_PNG_HEADER = struct.Struct(">16xIIBB")
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_APP1 = 0xE1
_START_OF_SCAN = 0xDA
# Libraries parse EXIF in their own ways. Each needs one of these to find that a photo is turned.
_TURNS = (
    re.compile(rb"\x01\x12.{6}\0[\x02-\x08]", re.DOTALL),
    re.compile(rb"\x12\x01.{6}[\x02-\x08]\0", re.DOTALL),
)


class ForeignDecoder(NamedTuple):
    library: str
    key: Hashable  # This names the decoder and its flags.
    # This gives its result as a view with the channels last, or None if it is no such array.
    decode: Callable[[bytes], NDArray[Any] | None]


class _Shape(NamedTuple):
    depth: int
    bgr: bool


def read_as(decoder: ForeignDecoder, content: Content) -> NDArray[np.uint8] | None:
    """Return the decoder's pixels with an axis of channels, or None to leave the file to it."""
    kernel = find_kernel()
    if not is_fusing() or isinstance(kernel, Unsupported):
        return None
    counts = image_counts()
    counts.opened += 1
    counts.whole_decoder = decoder.library
    array = _read(decoder, content, kernel)
    if array is None:
        counts.note(f"{decoder.library} reads a file that is {_DECLINED}")
    else:
        counts.read += 1
    return array


def _read(decoder: ForeignDecoder, content: Content, kernel: Kernel) -> NDArray[np.uint8] | None:
    # Opening a PNG file is most of its work, so its header has to show that the call is served.
    is_png = content[: len(PNG.signature)] == PNG.signature
    shape = _shape_for(decoder, "PNG", _mode_of_png(content), kernel) if is_png else None
    if is_png and shape is None:
        return None
    pixels = decoder_for(kernel).open(content, ReadOptions(max_pixels=_MOST_PIXELS))
    if pixels is None or not _is_usual(pixels.size) or (not is_png and _may_be_turned(content)):
        return None
    shape = shape or _shape_for(decoder, "JPEG", pixels.mode, kernel)
    if shape is None:
        return None
    array = _render(pixels, shape, kernel)
    if array is not None:
        note_gain(pixels.size)
    return array


def _shape_for(
    decoder: ForeignDecoder, format: str, mode: str | None, kernel: Kernel
) -> _Shape | None:
    if mode is None:
        return None
    shape = _find_shape(decoder.key, format, mode, kernel, decode=decoder.decode)
    if isinstance(shape, Unsupported):
        image_counts().note(shape.reason)
        return None
    return shape


def _mode_of_png(content: Content) -> str | None:
    if len(content) < _PNG_HEADER.size:
        return None
    width, height, bits, colour = _PNG_HEADER.unpack_from(content)
    return _PNG_MODES.get(colour) if bits == 8 and _is_usual((width, height)) else None


def _is_usual(size: Size) -> bool:
    return size[0] * size[1] >= LARGE_PIXELS and min(size) > 1 and max(size) <= _LONGEST_SIDE


def _may_be_turned(jpeg: Content) -> bool:
    """The reader has accepted the file, so its segments are sound."""
    at = 2
    while (marker := jpeg[at + 1]) != _START_OF_SCAN:
        end = at + 2 + (jpeg[at + 2] << 8 | jpeg[at + 3])
        if marker == _APP1 and any(turn.search(jpeg, at, end) for turn in _TURNS):
            return True
        at = end
    return False


def _render(pixels: Pixels, shape: _Shape, kernel: Kernel) -> NDArray[np.uint8] | None:
    output = Output.of_bytes(shape.depth, planar=False, bgr=shape.bgr)
    array = np.empty(output.shape(pixels.size), np.uint8)
    return array if kernel.write(pixels, Plan(pixels.size, pixels.mode), output, array) else None


@Trial
def _find_shape(
    key: Hashable, format: str, mode: str, kernel: Kernel, decode: Callable[[bytes], Any]
) -> _Shape | Unsupported:
    shapes = [_Shape(3, bgr=False), _Shape(3, bgr=True)]
    if mode in ("L", "LA"):
        shapes.append(_Shape(1, bgr=False))
    for content in _trial_files(format, mode):
        expected = decode(content)
        pixels = decoder_for(kernel).open(content, ReadOptions())
        assert pixels is not None
        shapes = [each for each in shapes if _are_equal(_render(pixels, each, kernel), expected)]
    if not shapes:
        return Unsupported(f"the dataset's decoder has its own pixels for {mode} {format} files")
    return shapes[0]


def _are_equal(ours: Any, theirs: Any) -> bool:
    if theirs is None or theirs.dtype != ours.dtype or theirs.strides != ours.strides:
        return False
    return np.array_equal(ours, theirs)


def _trial_files(format: str, mode: str) -> Iterator[bytes]:
    noise = np.random.default_rng(0)
    image = Image.frombytes(mode, (37, 19), noise.bytes(37 * 19 * len(mode)))
    if mode == "P":
        image.putpalette(noise.bytes(768))
    # A decoder might heed these chunks, where Pillow does not.
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (70_000).to_bytes(4, "big"))
    chunks.add(b"sBIT", bytes([5] * (3 if mode == "P" else len(mode))))
    ways: list[Any] = [{"pnginfo": chunks}]
    if format == "JPEG":
        ways = [{"subsampling": each} for each in range(3)]
    for options in ways:
        file = io.BytesIO()
        image.save(file, format, **options)
        yield file.getvalue()
