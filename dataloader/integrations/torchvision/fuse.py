"""Fusing a transform, and the check that the result is what torchvision gives."""

from functools import reduce
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from dataloader.core.dataset import Unsupported
from dataloader.integrations.torchvision.steps import FusedPipeline, PagedDraws, RandomCrop
from dataloader.integrations.torchvision.translate import (
    Unfusable,
    flatten,
    state_of,
    stock_name,
    translate,
)
from dataloader.vision.kernel import Kernel, Plan

# A loader without workers asks again for each batch.
_known: dict[tuple[str, Kernel], FusedPipeline | Unsupported] = {}


def fuse(transform: Any, kernel: Kernel) -> FusedPipeline | Unsupported:
    if stock_name(transform) is None:
        name = getattr(transform, "__name__", type(transform).__name__)
        reason = f"the transform, {name}, is neither a Preprocess nor one of torchvision's own"
        reason = "there is no transform" if transform is None else reason
        return Unsupported(reason, "make the transform a Preprocess or a torchvision Compose")
    return fuse_steps(flatten(transform), kernel)


def fuse_steps(steps: list[Any], kernel: Kernel) -> FusedPipeline | Unsupported:
    if not has_stock_defaults():
        return Unsupported("torch's default dtype or device has been changed")
    try:
        key = state_of(steps), kernel
        if (found := _known.get(key)) is None:
            found = translate(steps)
            if not _agrees(found, steps, kernel):
                found = Unsupported("on trial images, the transform fails or fusing changes it")
            if len(_known) >= 256:
                _known.clear()
            _known[key] = found
    except Unfusable as error:
        return Unsupported(*error.args)
    return found


def has_stock_defaults() -> bool:
    return torch.get_default_dtype() == torch.float32 and torch.empty(0).is_cpu


class _OwnGenerator(TorchFunctionMode):
    """Keeps this thread's draws away from the global generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = func in (torch.rand, torch.randint, torch.Tensor.uniform_)
        return func(*args, **(kwargs or {}), **({"generator": self.generator} if draws else {}))


def _agrees(fused: FusedPipeline, steps: list[Any], kernel: Kernel) -> bool:
    """Try a few images both ways, so that an unknown torchvision costs speed and not pixels."""
    crops = [step.size for step in fused.rest if isinstance(step, RandomCrop)]
    side = max([64, *(max(size) for size in crops)])
    noise, mode, draws = np.random.default_rng(0), _OwnGenerator(1), PagedDraws(1, page=16)
    compared = 0
    for size in ((side + 37, side + 9), (side + 3, side + 50), (side + 20, side + 20)):
        image = Image.frombytes("RGB", size, noise.bytes(size[0] * size[1] * 3))
        theirs = ours = None
        try:
            with mode:
                theirs = reduce(lambda x, step: step(x), steps, cast(Any, image)).numpy()
        except Exception:  # The fused transform must then fail on this image too.
            pass
        try:
            plan = Plan(size, "RGB")
            fused.apply_fixed(plan)
            fused.apply_random(plan, draws)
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
