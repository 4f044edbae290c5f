"""A fused transform, and the check that it gives what torchvision gives."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from dataloader.core.fill import Obstacle
from dataloader.torch.fusion.draws import Draws, Paged, current_draws
from dataloader.torch.fusion.steps import CenterCrop, RandomCrop, Resize, Step
from dataloader.torch.fusion.translate import Unfusable, state_of, stock_name, translate
from dataloader.vision.kernel import Kernel
from dataloader.vision.output import Output
from dataloader.vision.plan import Plan

_NO_DRAWS: Any = None


@dataclass(frozen=True)
class Fused:
    fixed: tuple[Step, ...]  # the steps before the first random one
    rest: tuple[Step, ...]
    output: Output

    @cached_property
    def signature(self) -> str:
        return ";".join(map(repr, self.fixed))

    @property
    def random(self) -> bool:
        return bool(self.rest)

    def prepare(self, plan: Plan) -> None:
        for step in self.fixed:
            step(plan, _NO_DRAWS)

    def vary(self, plan: Plan, draws: Draws | None = None) -> None:
        if self.rest:
            draws = draws or current_draws()
            for step in self.rest:
                step(plan, draws)


_known: dict[tuple[str, Kernel], Fused | str] = {}  # a loader without workers asks for each batch


def fuse(transform: Any, kernel: Kernel) -> Fused | str:
    """The transform as a pipeline for the kernel, or the reason why it must run as written."""
    if stock_name(transform) is None:
        name = getattr(transform, "__name__", type(transform).__name__)
        reason = f"the transform, {name}, is neither a Preprocess nor one of torchvision's own"
        reason = "there is no transform" if transform is None else reason
        return Obstacle(reason, "make the transform a Preprocess or a torchvision Compose")
    if torch.get_default_dtype() != torch.float32 or torch.empty(0).device.type != "cpu":
        return "torch's default dtype or device has been changed"
    try:
        key = state_of(transform), kernel
        if (found := _known.get(key)) is None:
            if len(_known) >= 256:
                _known.clear()
            found = _known[key] = _try_out(transform, kernel)
    except Unfusable as error:
        return Obstacle(*error.args)
    return found


def _try_out(transform: Any, kernel: Kernel) -> Fused | str:
    steps, output = translate(transform)
    fixed = tuple(takewhile(lambda step: isinstance(step, Resize | CenterCrop), steps))
    fused = Fused(fixed, steps[len(fixed) :], output)
    if _agrees(fused, transform, kernel):
        return fused
    return "on trial images, the transform fails or fusing changes it"


class _OwnGenerator(TorchFunctionMode):
    """Keeps this thread's draws away from the global generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = func in (torch.rand, torch.randint, torch.Tensor.uniform_)
        return func(*args, **(kwargs or {}), **({"generator": self.generator} if draws else {}))


def _agrees(fused: Fused, transform: Any, kernel: Kernel) -> bool:
    """A few images both ways, so that an unknown torchvision costs speed and not pixels."""
    crops = [step.size for step in fused.fixed + fused.rest if isinstance(step, RandomCrop)]
    side = max([64, *(max(size) for size in crops)])
    noise, mode, draws = np.random.default_rng(0), _OwnGenerator(1), Paged(1, page=16)
    compared = 0
    for size in ((side + 37, side + 9), (side + 3, side + 50), (side + 20, side + 20)):
        image = Image.frombytes("RGB", size, noise.bytes(size[0] * size[1] * 3))
        theirs = ours = None
        try:
            with mode:
                theirs = transform(image).numpy()
        except Exception:  # agreed only if ours fails too
            pass
        try:
            plan = Plan(size, "RGB")
            fused.prepare(plan)
            fused.vary(plan, draws)
            ours = kernel.array(image, plan, fused.output)
        except ValueError:
            pass
        if ours is None and theirs is None:
            continue
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return False
        if ours.dtype != theirs.dtype or ours.tobytes() != theirs.tobytes():
            return False
        compared += 1
    following = torch.rand(1, generator=mode.generator).item()
    return compared > 0 and draws.uniform(0.0, 1.0) == following
