"""Trying steps beside the transforms that they stand for, on images of noise."""

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext, suppress
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from dataloader.core.sizes import Size
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import as_image
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.colour import MapLevels
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import DirectDraws, Draws, private_draws
from dataloader.translators.torchvision.sandbox import SandboxDraws
from dataloader.translators.torchvision.steps import Always, Step

_DRAWING = (torch.rand, torch.randint, torch.randperm, torch.multinomial)
_FILLING = (torch.Tensor.uniform_, torch.Tensor.normal_, torch.Tensor.random_)
_PROBABILITIES = ("p", "prob", "probability")


class _Verdict(Enum):
    AGREES = auto()
    DISAGREES = auto()
    FAILS = auto()  # The library's own code raises.


class Disagrees(stock.Unfusable):
    def __init__(self) -> None:
        super().__init__("gives other results on trial images when it is fused", None)


class _OwnGenerator(TorchFunctionMode):
    """Keeps this thread's draws away from torch's global generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = {"generator": self.generator} if func in _DRAWING or func in _FILLING else {}
        return func(*args, **{**(kwargs or {}), **own})


def made_certain(transform: Any) -> Any:
    """Return a copy that always does its work, or the transform itself if it has no probability."""
    given = vars(transform)
    name = next((n for n in _PROBABILITIES if isinstance(given.get(n), int | float)), None)
    if name is None or given[name] == 1:
        return transform
    vars(certain := copy.copy(transform))[name] = 1.0
    return certain


def require_agreement(
    transforms: Sequence[Any], steps: Sequence[Step], mode: str, output: Output | None = None
) -> None:
    """Compare the pixels, and what is left of the generators. Without `output`, images result."""
    key = stock.state_of(transforms), mode, output is None, _kernel()
    _require(_verdict(*key, compare=lambda: _compare_steps(transforms, steps, mode, output)))


def require_operations(
    key: Hashable,
    function: Callable[[Image.Image], Any],
    operations: Callable[[Size], list[Operation]],
    mode: str = "RGB",
) -> None:
    """Compare a function that `key` names, and that draws nothing, with its operations."""
    compare = functools.partial(_compare_operations, function, operations, mode)
    _require(_verdict(key, mode, _kernel(), compare=compare))


@Trial
def _verdict(*key: Hashable, compare: Callable[[], _Verdict]) -> _Verdict:
    """Unlike a step, this can be handed on to a later worker."""
    return compare()


def _require(verdict: _Verdict | Unsupported) -> None:
    if isinstance(verdict, Unsupported):
        raise ValueError(verdict.reason)
    if verdict is _Verdict.FAILS:
        raise stock.Unfusable("fails on trial images", None)
    if verdict is _Verdict.DISAGREES:
        raise Disagrees


def _compare_steps(
    transforms: Sequence[Any], steps: Sequence[Step], mode: str, output: Output | None
) -> _Verdict:
    sizes = [vars(each)["size"] for each in transforms if _crops(each)]
    side = max([32, *map(max, sizes)])
    images = [noise((side + x, side + y), mode) for x, y in ((37, 9), (3, 50), (20, 20))]
    uses_globals = any(step.generators for step in steps)

    def run_all(run: Callable[[Image.Image], Any], draws: Draws) -> list[Any]:
        results = [_result_of(run, image) for image in images]
        others = uses_globals and (draws.random.random(), draws.numpy.random())
        return [results, draws.uniform(0.0, 1.0), others]

    with _OwnGenerator(1):
        draws: Draws = SandboxDraws(1) if uses_globals else DirectDraws()
        written = draws.bind(list(transforms))
        expected = run_all(lambda image: functools.reduce(_call, written, image), draws)
    if not any(expected[0]):
        return _Verdict.FAILS
    with _OwnGenerator(1) if uses_globals else nullcontext():
        draws = SandboxDraws(1) if uses_globals else private_draws(1)
        ours = run_all(functools.partial(_run_steps, steps, draws, output), draws)
    return _Verdict.AGREES if ours == expected else _Verdict.DISAGREES


def _call(image: Any, transform: Any) -> Any:
    return transform(image)


def _run_steps(steps: Sequence[Step], draws: Draws, output: Output | None, image: Any) -> Any:
    plan = Plan(image.size, image.mode)
    for step in steps:
        step(plan, draws)
    return _rendered(image, plan) if output is None else _kernel().array(image, plan, output)


def with_marks(container: Any, count: int) -> tuple[Any, list[Step]]:
    """Return a copy with cheap parts, and their steps. The real parts have trials of their own."""
    # Each of these leaves a trace that depends on the order.
    marks = [
        MapLevels(bytes((level * 3 + at) % 256 for level in range(256))) for at in range(count)
    ]
    vars(marked := copy.copy(container))["transforms"] = [mark.apply for mark in marks]
    return marked, list(map(Always, marks))


def _compare_operations(
    function: Callable[[Image.Image], Any], operations: Callable[[Size], list[Operation]], mode: str
) -> _Verdict:
    image = noise((24, 20), mode)
    expected = _result_of(function, image)
    if expected is None:
        return _Verdict.FAILS
    plan = Plan(image.size, image.mode)
    plan.extend(operations(image.size))
    ours = _result_of(lambda each: _rendered(each, plan), image)
    return _Verdict.AGREES if ours == expected else _Verdict.DISAGREES


def _crops(transform: Any) -> bool:
    return stock.name_of(transform) == "RandomCrop"


@functools.lru_cache(8)
def noise(size: Size, mode: str) -> Image.Image:
    levels = np.random.default_rng(0).integers(9, 240, (size[1], size[0], 3), dtype=np.uint8)
    image = Image.fromarray(levels if mode == "RGB" else levels[..., 0].copy()).copy()
    image.info["comment"] = "trial"
    return image


def _kernel() -> Kernel:
    kernel = find_kernel()
    assert not isinstance(kernel, Unsupported)
    return kernel


def _rendered(image: Image.Image, plan: Plan) -> Image.Image:
    pixels = _kernel().run(image, plan)
    assert pixels is not None
    done = as_image(pixels).convert(image.mode)
    done.info = image.info if all(each.keeps_info for each in plan.operations) else {}
    return done


def _result_of(run: Callable[[Image.Image], Any], image: Image.Image) -> tuple[Any, ...] | None:
    """Return None if it fails. The other side must then fail on this image too."""
    with suppress(Exception):
        made = run(image)
        array = np.asarray(made.numpy() if isinstance(made, torch.Tensor) else made)
        return array.shape, array.dtype, array.tobytes(), getattr(made, "info", None)
    return None
