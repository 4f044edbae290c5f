"""Recognizing the transforms of torchvision and timm, and reading their arguments."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from dataloader.core.sizes import Size
from dataloader.core.stand_ins import find_patched
from dataloader.pixels.ops import BLACK, Colour
from dataloader.pixels.ops.warps import PAD_MODES

_V1 = "torchvision.transforms"
_V2 = "torchvision.transforms.v2"
CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder")
HOLDERS = (*CONTAINERS, "timm.RandAugment", "timm.AutoAugment")
_FILTERS = {"nearest": 0, "nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))
_METHODS = (
    *("__call__", "forward", "get_params", "make_params", "transform", "_get_params", "_transform"),
    *("_augmentation_space", "_get_random_item", "_apply_image_or_video_transform"),
)


class Unfusable(Exception):
    """Its arguments are the reason and the remedy."""


def name_of(transform: Any) -> str | None:
    """Name an object of exactly one of the libraries' types. timm's names begin with "timm."."""
    kind = type(transform)
    name: str = kind.__name__
    is_timm = str(kind.__module__).startswith("timm.data.")
    for home in [kind.__module__] if is_timm else [_V1, _V2]:
        if getattr(sys.modules.get(home), name, None) is kind:
            return f"timm.{name}" if is_timm else name
    return None


def is_v2(transform: Any) -> bool:
    return str(type(transform).__module__).startswith(_V2)


def functional(v2: bool) -> Any:
    return sys.modules[f"{_V2 if v2 else _V1}.functional"]


def has_stock_defaults() -> bool:
    return torch.get_default_dtype() == torch.float32 and torch.empty(0).is_cpu


def is_altered(transform: Any) -> bool:
    """Whether it has hooks or a method of its own, or its class has been patched."""
    if find_patched(type(transform), _METHODS, ("torch", "timm.")):
        return True
    own = vars(transform)
    hooked = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooked) or any(
        callable(getattr(type(transform), name, None)) for name in own.keys() - _OF_ANY_MODULE
    )


def parts_of(transform: Any) -> Sequence[Any] | None:
    """Return the transforms in one of the libraries' containers, if it holds them as usual."""
    name = name_of(transform)
    if name not in HOLDERS or is_altered(transform):
        return None
    if name == "timm.AutoAugment":
        is_usual = all(type(each) in (list, tuple) for each in transform.policy)
        return list(chain(*transform.policy)) if is_usual else None
    parts = transform.ops if name == "timm.RandAugment" else transform.transforms
    return list(parts) if type(parts) in (list, tuple, torch.nn.ModuleList) else None


def within(transform: Any) -> Iterator[Any]:
    """Yield a transform and all that it is composed of."""
    yield transform
    for part in parts_of(transform) or ():
        yield from within(part)


def state_of(transforms: Sequence[Any]) -> str:
    """Return a text that changes whenever one of these stock transforms does."""
    return repr(_exactly(transforms))


def _exactly(value: Any) -> Any:
    """Arrays and tensors round their `repr`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple | torch.nn.ModuleList):
        return [_exactly(item) for item in value]
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        return value.dtype, value.tolist()
    if callable(value) and (name := name_of(value)) is not None:
        own = [item for key, item in vars(value).items() if key not in _OF_ANY_MODULE]
        held = vars(value).get("_modules", {}).values()
        # v2's policies keep their operations in the class, and people drop some by editing that.
        space = getattr(type(value), "_AUGMENTATION_SPACE", None)
        return name, is_v2(value), _exactly([*own, *held]), space
    if hasattr(value, "__getitem__") and not isinstance(value, str | dict):
        raise Unfusable(f"holds a {type(value).__name__}, which may change unseen", None)
    return value


def integers(given: Any, least: int = 1) -> tuple[int, ...]:
    values = np.asarray(given).ravel()
    if values.dtype.kind not in "iu" or not values.size or values.min() < least:
        raise ValueError(f"{given!r} is not made of integers from {least} up")
    return tuple(values.tolist())


def size(given: Any) -> Size:
    sides = integers(given)
    height, width = sides * (2 // len(sides))
    return width, height


def bounds(given: Any) -> tuple[float, float]:
    low, high = given
    return float(low), float(high)


def log_ratio(transform: Any, v2: bool) -> tuple[float, float]:
    return bounds(transform._log_ratio if v2 else torch.log(torch.tensor(transform.ratio)))


def filter_of(how: Any) -> int:
    filter = how if isinstance(how, int) else _FILTERS.get(getattr(how, "value", how))
    if filter is None or filter not in _FILTERS.values():
        raise Unfusable(f"uses {how}", "interpolate with nearest, bilinear, bicubic or Lanczos")
    return int(filter)


def padding_mode(transform: Any) -> str:
    if transform.padding_mode not in PAD_MODES:
        raise ValueError(f"{transform.padding_mode!r} is no padding mode")
    return str(transform.padding_mode)


def fill_of(transform: Any, v2: bool) -> Colour:
    if v2 and list(transform._fill) != ["others"]:
        raise Unfusable("has a fill for each type", "give it a single fill")
    return colour(transform._fill["others"] if v2 else transform.fill)


def brings_colour(transform: Any) -> bool:
    """Whether it would give a grey image three channels, or raise for having only one."""
    if name_of(transform) == "Grayscale":
        return bool(transform.num_output_channels != 1)
    fill = vars(transform).get("fill")
    return isinstance(fill, Sequence) and len(fill) > 1


def colour(fill: Any) -> Colour:
    if fill is None:
        return BLACK
    levels = [fill] if isinstance(fill, int | float) else list(fill)
    red, green, blue = bytes(int(level) for level in levels) * (3 // len(levels))
    return red, green, blue
