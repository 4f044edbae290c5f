"""Paddle's `ToTensor`, `Normalize` and `Transpose` as one table. Paddle is never imported here.

Its crops, resizes and flips need no translation: they call Pillow, and a lazy image records that.
"""

import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.stand_ins import find_patched
from dataloader.core.trials import LocalTrial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.translator import Ending, Refusal, Role, Translator
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.output import Form, Output
from dataloader.pixels.plan import Plan

_VALUES = ("ToTensor", "Normalize", "Transpose")


class PaddleTranslator(Translator):
    nothing_to_fuse = "the transform has no ToTensor, Normalize or Transpose that can be fused"

    def knows(self, transform: Any) -> bool:
        return type(transform) is sys.modules["paddle.vision.transforms"].Compose

    def parts_of(self, transform: Any) -> Sequence[Any]:
        return list(transform.transforms) if self.is_compose(transform) else ()

    def is_compose(self, transform: Any) -> bool:
        if not self.knows(transform) or _is_patched(transform):
            return False
        return type(transform.transforms) in (list, tuple)

    def role_of(self, transform: Any) -> Role:
        return Role.CONVERSION if _is_value_step(transform) else Role.UNKNOWN

    def translate_step(self, transform: Any) -> None:
        return None

    def translate_ending(self, transforms: Sequence[Any]) -> Ending | Refusal:
        if any(map(_is_patched, transforms)):
            return Refusal(next(filter(_is_patched, transforms)), "has hooks or patches")
        try:
            state = tuple((type(each), pickle.dumps(vars(each))) for each in transforms)
        except Exception:
            return Refusal(transforms[-1], "holds a value that may change unseen")
        form = _find_form(state, self.mode, find_kernel(), steps=transforms)
        if isinstance(form, Unsupported):
            return Refusal(transforms[-1], "cannot be fused")
        return Ending(steps=(), output=form.output, form=form)

    def planner(self, steps: Sequence[Any]) -> Callable[[Plan], bool]:
        return lambda plan: True

    def watched(self, transform: Any) -> list[Any]:
        parts = self.within(transform)
        return [each for each in parts if self.knows(each) or _is_value_step(each)]


TRANSLATOR = PaddleTranslator()


def _is_patched(transform: Any) -> bool:
    return find_patched(type(transform), ("__call__", "_apply_image"), "paddle") is not None


def _is_value_step(step: Any) -> bool:
    home = sys.modules["paddle.vision.transforms"]
    kind = type(step)
    if kind.__name__ not in _VALUES or getattr(home, kind.__name__) is not kind:
        return False
    return step.keys == ("image",) and not any(map(callable, vars(step).values()))


@LocalTrial
def _find_form(
    state: Hashable, mode: str, kernel: Kernel, steps: Sequence[Any]
) -> Form | Unsupported:
    """Run the steps on the 256 levels for a table, and try that on an image of noise."""
    levels = Image.frombytes("L", (256, 2), bytes(range(256)) * 2).convert(mode)
    noise = Image.frombytes("RGB", (19, 11), np.random.default_rng(0).bytes(19 * 11 * 3))
    noise = noise.convert(mode)
    depth = len(mode)
    made = _run(steps, levels)
    values = np.asarray(made)
    if values.shape not in ((depth, 2, 256), (2, 256, depth)) or values.dtype != np.float32:
        return Unsupported("the steps make no float32 image")
    has_channels_first = len(values) == depth
    planes = values if has_channels_first else values.transpose(2, 0, 1)
    if type(made) is np.ndarray:
        # NumPy's sums depend on the order in memory, so an array keeps the one that it would have.
        planar = planes.flags.c_contiguous
        wrap: Callable[[NDArray[Any]], Any] = partial(_turned, has_channels_first and not planar)
    else:
        planar = has_channels_first
        wrap = sys.modules["paddle"].to_tensor
    output = Output(
        table=planes[:, 0].tobytes(),
        dtype=planes.dtype,
        mean=(0.0,) * depth,
        std=(1.0,) * depth,
        planar=planar,
    )
    ours = np.asarray(wrap(kernel.array(noise, Plan(noise.size, mode), output)))
    theirs = np.asarray(_run(steps, noise))
    if ours.shape != theirs.shape or ours.tobytes() != theirs.tobytes():
        return Unsupported("the table gives other values")
    return Form(output, wrap)


def _run(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _turned(turns: bool, array: NDArray[Any]) -> NDArray[Any]:
    return array.transpose(2, 0, 1) if turns else array
