"""From torchvision's objects to steps and a table of output values."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from dataloader.integrations.torchvision import steps
from dataloader.vision.disguise import find_patched, original_type
from dataloader.vision.kernel import Form, Output
from dataloader.vision.ops import Size

_V1, _V2 = "torchvision.transforms", "torchvision.transforms.v2"
GEOMETRY = ("Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip")
CONVERSIONS = ("ToTensor", "ToImage")
VALUES = (*CONVERSIONS, "ToDtype", "Normalize")
_FILTERS = {"nearest": 0, "nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))
_METHODS = ("__call__", "forward", "get_params", "make_params", "transform")
_DTYPES = (torch.uint8, torch.float16, torch.float32)


class Unfusable(Exception):
    """Its arguments are the reason and the remedy."""


def stock_name(step: Any) -> tuple[str, bool] | None:
    """For exactly one of torchvision's types, return its name and whether it is from v2."""
    name = type(step).__name__
    for home in (_V1, _V2):
        if getattr(sys.modules.get(home), name, None) is original_type(step):
            return name, home == _V2
    return None


def state_of(flat: list[Any]) -> str:
    """Return a text that changes whenever one of the steps does."""
    parts: list[Any] = []
    for step, name, v2, _ in _stock_steps(flat):
        own = (value for key, value in vars(step).items() if key not in _OF_ANY_MODULE)
        parts += [name, v2, *map(_exactly, own)]
    return repr(parts)


def _exactly(value: Any) -> Any:
    """Arrays and tensors round their `repr`."""
    if isinstance(value, list | tuple):
        return [_exactly(item) for item in value]
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        return value.dtype, value.tolist()
    if hasattr(value, "__getitem__") and not isinstance(value, str | dict):
        raise Unfusable(f"the transform holds a {type(value).__name__}, which may change unseen")
    return value


def translate(flat: list[Any]) -> steps.FusedPipeline:
    """Steps that change values run on an image of the 256 levels, which gives the table."""
    levels: Any = Image.frombytes("L", (256, 1), bytes(range(256))).convert("RGB")
    found: list[steps.Step] = []
    mean, std, moves_tensor = [0.0], [1.0], False
    for step, name, v2, title in _stock_steps(flat):
        try:
            if name in GEOMETRY:
                found.append(_geometry(step, name, v2, levels))
                moves_tensor |= isinstance(levels, torch.Tensor)
                continue
            if isinstance(getattr(step, "dtype", None), dict):
                raise Unfusable("has a dtype for each type", "give ToDtype a single dtype")
            levels = step(levels)
            if name == "Normalize":
                mean, std = step.mean, step.std
        except Unfusable as error:
            raise Unfusable(f"{title} {error.args[0]}", error.args[1]) from None
        except Exception as error:  # Run as written, the step will raise its own error.
            raise Unfusable(
                f"{title} cannot be fused ({error})", f"check the arguments of {name}"
            ) from None
    if not isinstance(levels, torch.Tensor):
        raise Unfusable("the transform makes no tensor", "end the transform with ToTensor")
    if levels.dtype not in _DTYPES or levels.shape != (3, 1, 256):
        reason = f"the transform makes {levels.dtype} images"
        raise Unfusable(reason, "make float32, float16 or uint8 images")
    table = levels.numpy()
    output = Output(table.tobytes(), table.dtype, _triple(mean), _triple(std))
    fixed: Any = tuple(takewhile(lambda step: isinstance(step, steps.FixedStep), found))
    # Sums round by a tensor's order in memory. `ToImage` leaves the channels last, and after a
    # crop or resize of the tensor the order depends on the draws.
    planar = levels.stride(0) != 1
    form = Form(replace(output, planar=planar), partial(_as_tensor, type(levels), planar))
    return steps.FusedPipeline(
        fixed, tuple(found[len(fixed) :]), output, None if moves_tensor else form
    )


def _as_tensor(kind: type[torch.Tensor], planar: bool, array: NDArray[Any]) -> torch.Tensor:
    tensor = torch.from_numpy(array if planar else array.transpose(2, 0, 1))
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _stock_steps(flat: list[Any]) -> Iterator[tuple[Any, str, bool, str]]:
    """Yield each step, its name, whether it is from v2, and how to begin a sentence about it."""
    for number, step in enumerate(flat, 1):
        stock = stock_name(step)
        name, v2 = stock or (getattr(step, "__name__", type(step).__name__), False)
        title = f"step {number} of the transform, {name},"
        known = stock is not None and name in GEOMETRY + VALUES
        if not known or is_altered(step):
            remedy = f"replace {name} with steps that can be fused, or apply it to batches"
            raise Unfusable(
                f"{title} {'has hooks or patches' if known else 'cannot be fused'}", remedy
            )
        yield step, name, v2, title


def flatten(transform: Any) -> list[Any]:
    return [step for step in within(transform) if not _is_compose(step)]


def within(transform: Any) -> Iterator[Any]:
    """Yield a transform, and all the steps and lists of steps that it is composed of."""
    yield transform
    for step in transform.transforms if _is_compose(transform) else ():
        yield from within(step)


def _is_compose(step: Any) -> bool:
    stock = stock_name(step)
    return stock is not None and stock[0] == "Compose" and not is_altered(step)


def is_altered(step: Any) -> bool:
    """Whether it has hooks or a method of its own, or its class has been patched."""
    if find_patched(original_type(step), _METHODS, "torch"):
        return True
    own = vars(step)
    hooked = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooked) or any(
        callable(getattr(type(step), name, None)) for name in own.keys() - _OF_ANY_MODULE
    )


def _triple(values: Any) -> tuple[float, ...]:
    return tuple(np.resize(np.asarray(values, np.float32), 3).tolist())


def _geometry(step: Any, name: str, v2: bool, levels: Any) -> steps.Step:
    """`levels` shows what the image has become by this step."""
    if name == "RandomHorizontalFlip":
        return steps.RandomFlip(float(np.float32(step.p)))
    if name == "Resize":
        sides = () if step.size is None else _integers(step.size)
        size = _size(sides) if len(sides) > 1 else next(iter(sides), None)
        longest = None if step.max_size is None else _integers(step.max_size)[0]
        return steps.Resize(size, longest, *_resampling(step, v2, levels))
    if name == "RandomResizedCrop":
        logs = step._log_ratio if v2 else torch.log(torch.tensor(step.ratio))
        scale, ratio, logs = ((float(a), float(b)) for a, b in (step.scale, step.ratio, logs))
        resampling = _resampling(step, v2, levels)
        return steps.RandomResizedCrop(_size(step.size), scale, ratio, logs, *resampling)
    crop = steps.CenterCrop(_size(step.size)) if name == "CenterCrop" else _random_crop(step, v2)
    if isinstance(levels, torch.Tensor):
        random = crop if isinstance(crop, steps.RandomCrop) else None
        pads = random is None or random.pad_if_needed or any(random.margins)
        black = random is None or (random.mode == "constant" and not any(random.fill))
        if pads and (not black or levels[:, 0, 0].any()):
            raise Unfusable("may pad a tensor", f"move {name} before ToTensor or ToImage")
    return crop


def _resampling(step: Any, v2: bool, levels: Any) -> tuple[int, bool]:
    """Return the filter, and whether torch does the resizing instead of Pillow."""
    how = step.interpolation
    filter = how if isinstance(how, int) else _FILTERS.get(getattr(how, "value", how))
    if filter is None or filter not in _FILTERS.values():
        raise Unfusable(f"uses {how}", "interpolate with nearest, bilinear, bicubic or Lanczos")
    coarse = isinstance(levels, torch.Tensor)
    if coarse and not (v2 and filter and step.antialias and _is_unchanged(levels)):
        name = type(step).__name__
        raise Unfusable("resizes a tensor", f"move {name} before ToTensor or ToImage")
    return int(filter), coarse


def _is_unchanged(levels: torch.Tensor) -> bool:
    return levels.dtype == torch.uint8 and bool((levels == torch.arange(256)).all())


def _random_crop(step: Any, v2: bool) -> steps.RandomCrop:
    given = (0,) if step.padding is None else _integers(step.padding, least=0)
    left, top, right, bottom = given * (4 // len(given))
    if v2 and len(given) == 4:
        top, right = right, top  # v2 keeps them as left, right, top and bottom.
    fill = (0,) if step.fill is None or step.fill == 0 else _integers(step.fill, least=0)
    red, green, blue = fill * (3 // len(fill))
    margins, colour = (left, top, right, bottom), (red, green, blue)
    needed = bool(step.pad_if_needed)
    return steps.RandomCrop(_size(step.size), margins, needed, step.padding_mode, colour, v2)


def _integers(given: Any, least: int = 1) -> tuple[int, ...]:
    values = np.asarray(given).ravel()
    if values.dtype.kind not in "iu" or not values.size or values.min() < least:
        raise ValueError(f"{given!r} is not made of integers from {least} up")
    return tuple(values.tolist())


def _size(given: Any) -> Size:
    sides = _integers(given)
    height, width = sides * (2 // len(sides))
    return width, height
