"""Paddle's `ToTensor`, `Normalize` and `Transpose` as one table. Paddle is never imported here.

Its crops, resizes and flips need no translation: they call Pillow, and a lazy image records that.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision.fusion import Run, Translation
from dataloader.vision.kernel import Form, Kernel, Output
from dataloader.vision.plan import Plan
from dataloader.vision.stand_ins import find_patched

_VALUES = ("ToTensor", "Normalize", "Transpose")


def knows(transform: Any) -> bool:
    return type(transform) is sys.modules["paddle.vision.transforms"].Compose


def covered_by(transform: Any) -> list[Any]:
    return []


def translate_runs(transform: Any, kernel: Kernel) -> Translation:
    steps = list(transform.transforms) if type(transform.transforms) in (list, tuple) else []
    start = next((at for at, step in enumerate(steps) if _is_value_step(step)), len(steps))
    values = list(takewhile(_is_value_step, steps[start:]))
    owners = map(type, (transform, *values))
    is_stock = not any(
        find_patched(kind, ("__call__", "_apply_image"), "paddle") for kind in owners
    )
    form = _find_form(values, kernel) if values and is_stock else None
    if form is None:
        obstacle = "the transform has no ToTensor, Normalize or Transpose that can be fused"
        return Translation([transform, *values], obstacle=obstacle)
    run = Run(start + len(values), lambda plan: True, form)
    places = [((transform.transforms, at),) for at in range(len(steps))]
    return Translation([transform, *values], steps, places, {start: run})


def _is_value_step(step: Any) -> bool:
    home, kind = sys.modules["paddle.vision.transforms"], type(step)
    if kind.__name__ not in _VALUES or getattr(home, kind.__name__) is not kind:
        return False
    return step.keys == ("image",) and not any(map(callable, vars(step).values()))


def _find_form(steps: Sequence[Callable[[Any], Any]], kernel: Kernel) -> Form | None:
    """Run the steps on the 256 levels for a table, and try that on an image of noise."""
    levels = Image.frombytes("L", (256, 2), bytes(range(256)) * 2).convert("RGB")
    noise = Image.frombytes("RGB", (19, 11), np.random.default_rng(0).bytes(19 * 11 * 3))
    images: list[Any] = [levels, noise]
    try:
        made, expected = (reduce(lambda x, step: step(x), steps, image) for image in images)
    except Exception:  # Run as written, the steps will raise their own error.
        return None
    is_array, values = type(made) is np.ndarray, np.asarray(made)
    if values.shape not in ((3, 2, 256), (2, 256, 3)) or values.dtype != np.float32:
        return None
    axes = (0, 1, 2) if len(values) == 3 else (2, 0, 1)
    table = np.ascontiguousarray(values.transpose(axes)[:, 0])
    # NumPy's sums depend on the order in memory, so an array keeps the one that it would have.
    planar = values.transpose(axes).flags.c_contiguous if is_array else len(values) == 3
    output = Output(table.tobytes(), table.dtype, (0.0,) * 3, (1.0,) * 3, planar)
    turns = len(values) == 3 and not planar
    form = Form(output, partial(_turned, turns) if is_array else sys.modules["paddle"].to_tensor)
    ours = np.asarray(form.wrap(kernel.array(noise, Plan(noise.size, "RGB"), output)))
    theirs = np.asarray(expected)
    return form if ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes() else None


def _turned(turns: bool, array: NDArray[Any]) -> NDArray[Any]:
    return array.transpose(2, 0, 1) if turns else array
