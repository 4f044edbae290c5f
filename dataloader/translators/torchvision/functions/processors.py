"""Hugging Face's image processors.

All of them make a tensor of each image, and then call torchvision's functions, which have their own
stand-ins. Most do no more than resize, crop the centre and normalize. For those, one pass of the
kernel does it all.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.stand_ins import StandIn, find_patched
from dataloader.core.steps import FUSED, timed_as
from dataloader.core.switch import is_fusing
from dataloader.core.tally import image_counts
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy import calls
from dataloader.fusion.sample import SampleRenderer
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import require_sound
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.geometry import Crop, Resize
from dataloader.pixels.output import Output
from dataloader.translators.torchvision.functions.conversions import convert_image
from dataloader.translators.torchvision.functions.layouts import are_same, is_unwatched
from dataloader.translators.torchvision.functions.on_images import is_large_pil
from dataloader.translators.torchvision.trials import noise

Options = dict[str, Any]

_HOME = "transformers.image_processing_backends"
_STEPS = (
    *("_prepare_image_like_inputs", "_prepare_images_structure", "fetch_images", "process_image"),
    *("_preprocess", "resize", "center_crop", "rescale_and_normalize", "rescale", "normalize"),
)
_PLAIN = (bool, int, float, str, type(None))
_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
_TRIAL_SIZES = ((45, 38), (263, 302))


def rows() -> Iterator[StandIn]:
    backend = getattr(sys.modules.get(_HOME), "TorchvisionBackend", None)
    if backend is not None:
        yield StandIn(backend, "process_image", is_fusing, _process_image, wraps=True)
        yield StandIn(backend, "_preprocess_image_like_inputs", is_fusing, _preprocess, wraps=True)


def _process_image(
    original: Callable[..., Any], processor: Any, /, *args: Any, **options: Any
) -> Any:
    """The original ignores most of its options."""
    heeded = options.get("do_convert_rgb"), options.get("input_data_format")
    made = None
    is_usual = len(args) == 1 and options.get("device") is None and all(map(_is_plain, heeded))
    if is_usual and _is_opaque(args[0]):
        key = type(processor).__module__, type(processor).__qualname__, repr(heeded)
        made = convert_image(key, partial(original, processor, **options), args[0])
    return original(processor, *args, **options) if made is None else made


def _preprocess(original: Callable[..., Any], processor: Any, /, *args: Any, **options: Any) -> Any:
    made = _in_one_pass(original, processor, args[0], options) if len(args) == 1 else None
    return original(processor, *args, **options) if made is None else made


@timed_as(FUSED)
def _in_one_pass(original: Callable[..., Any], processor: Any, given: Any, options: Options) -> Any:
    images = given if type(given) is list else [given]
    kernel = find_kernel()
    if not images or not all(map(_is_opaque, images)) or isinstance(kernel, Unsupported):
        return None
    if not (_is_stock(processor) and _are_usual(options) and is_unwatched()):
        return None
    if not options.get("do_convert_rgb") and any(image.mode != "RGB" for image in images):
        return None
    output = _find_output(
        repr(options), kernel, original=original, processor=processor, options=options
    )
    if isinstance(output, Unsupported):
        return None
    plans = [_operations(processor, image.size, options) for image in images]
    if None in plans:
        return None
    tensors = [
        _render(image, plan, output, kernel) for image, plan in zip(images, plans, strict=True)
    ]
    counts = image_counts()
    counts.transformed += len(images)
    counts.fused += len(images)
    kind = options.get("return_tensors")
    values = tensors[0][None] if kind == "pt" and len(tensors) == 1 else tensors
    return sys.modules[_HOME].BatchFeature(data={"pixel_values": values}, tensor_type=kind)


def _is_opaque(image: Any) -> bool:
    """Loading a file of another format than JPEG may still add to its `info`."""
    if not is_large_pil(image) or "transparency" in image.info:
        return False
    return not vars(image).get("tile") or image.format == "JPEG"


def _is_stock(processor: Any) -> bool:
    kind = type(processor)
    backend = sys.modules[_HOME].TorchvisionBackend
    if any(getattr(kind, name, None) is not getattr(backend, name, ...) for name in _STEPS):
        return False
    if not vars(processor).keys().isdisjoint(_STEPS):
        return False
    return not find_patched(kind, _STEPS, "transformers.")


def _is_plain(value: Any) -> bool:
    """Whether its `repr` tells all about it."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value).__name__ == "SizeDict":
        return all(map(_is_plain, vars(value).values()))
    return isinstance(value, _PLAIN)


def _are_usual(options: Options) -> bool:
    if not all(map(_is_plain, options.values())) or options.get("device") or options.get("do_pad"):
        return False
    return not options.get("do_resize") or options.get("resample") in _FILTERS


def _operations(processor: Any, size: Size, options: Options) -> list[Operation] | None:
    width, height = size
    operations: list[Operation] = []
    if options.get("do_resize"):
        # Without channels, the processor only works out the size.
        empty = torch.empty((1, 0, height, width), dtype=torch.uint8)
        try:
            *_, height, width = processor.resize(empty, options["size"], options["resample"]).shape
        except Exception:  # The original raises its own error.
            return None
        operations.append(Resize((width, height), int(options["resample"]), coarse=True))
    if min(width, height) < 2 or not calls.is_modest(width, height):
        return None
    if options.get("do_center_crop"):
        crop = options["crop_size"]
        if not (1 < crop.width <= width and 1 < crop.height <= height):
            return None
        left = (width - crop.width) // 2
        top = (height - crop.height) // 2
        operations.append(Crop((left, top, crop.width, crop.height)))
    return operations


def _render(image: Image.Image, operations: Any, output: Output, kernel: Kernel) -> torch.Tensor:
    require_sound(image)
    renderer = SampleRenderer(image)
    renderer.plan.extend(operations)
    return torch.from_numpy(renderer.render(kernel, output))


@Trial
def _find_output(
    state: str, kernel: Kernel, original: Callable[..., Any], processor: Any, options: Options
) -> Output | Unsupported:
    def as_written(image: Image.Image, **changes: Any) -> torch.Tensor:
        made = original(processor, image, **options | {"return_tensors": None} | changes)
        ((tensor,),) = made.values()
        return cast(torch.Tensor, tensor)

    levels = Image.frombytes("L", (256, 2), bytes(range(256)) * 2).convert("RGB")
    table = as_written(levels, do_resize=False, do_center_crop=False)[:, 0].numpy()
    if table.dtype != np.float32:
        return Unsupported("the processor makes no float32 image")
    mean, std = _mean_and_std(options)
    output = Output(table.tobytes(), table.dtype, mean, std)
    sizes = _TRIAL_SIZES
    if options.get("do_center_crop") and not options.get("do_resize"):
        crop = options["crop_size"]
        sizes = (crop.width + 3, crop.height + 1), (crop.width + 2, crop.height + 7)
    for size in sizes:
        image = noise(size, "RGB")
        ours = _render(image, _operations(processor, size, options), output, kernel)
        if not are_same(ours, as_written(image)):
            return Unsupported("the processor gives other values")
    return output


def _mean_and_std(options: Options) -> list[tuple[float, ...]]:
    """They are only a hint, with which the kernel may compute the table's values."""
    if not options.get("do_normalize"):
        return [(0.0,) * 3, (1.0,) * 3]
    scale = np.float32(1 / options["rescale_factor"] if options.get("do_rescale") else 1)
    given = options["image_mean"], options["image_std"]
    return [tuple((np.resize(np.float32(each), 3) * scale).tolist()) for each in given]
