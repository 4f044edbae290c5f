"""torchvision's `GaussianBlur`, which is a convolution of floats in torch and not Pillow's blur."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.tally import image_counts
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.ops import Effect, Kind, Operation, effect
from dataloader.pixels.ops.warps import Pad, pad_effects
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Step

_MOST_TAPS = 127
_MOST_SHAPES = 32  # Each shape costs a convolution in torch. Any further ones are left to it.
_TRIAL_PIXELS = 200


@dataclass(frozen=True)
class TorchBlur(Operation):
    kind = Kind.OTHER
    keeps_info = False
    taps: Size
    sigma: float
    v2: bool

    @property
    def adds_colour(self) -> bool:
        return True  # torch may add up one channel in another order than three.

    def apply(self, image: Image.Image) -> Image.Image:
        blur = stock.functional(self.v2).gaussian_blur
        done: Image.Image = blur(image.convert("RGB"), list(self.taps), [self.sigma] * 2)
        return done

    def weights(self) -> torch.Tensor:
        home = "v2.functional._misc" if self.v2 else "_functional_tensor"
        make = sys.modules[f"torchvision.transforms.{home}"]._get_gaussian_kernel2d
        made: torch.Tensor = make(self.taps, [self.sigma] * 2, torch.float32, torch.device("cpu"))
        return made


@effect(TorchBlur((5, 9), 1.3, v2=False))
def _convolution(blur: TorchBlur, size: Size) -> list[Effect] | None:
    padding = pad_effects(Pad((blur.taps[0] // 2, blur.taps[1] // 2) * 2, "reflect"), size)
    if padding is None or max(blur.taps) > _MOST_TAPS or torch.is_autocast_enabled("cpu"):
        return None
    if not _adds_in_order(padding[0].size, blur.taps):
        return None
    return [*padding, Effect("convolve", size, data=blur.weights().numpy().tobytes())]


def _adds_in_order(padded: Size, taps: Size) -> bool:
    """Whether torch sums as the C code does. It picks a method by the shapes and its settings."""
    key = padded, taps, torch.get_num_threads(), torch.backends.mkldnn.enabled
    if key not in _try_order.outcomes and len(_try_order.outcomes) >= _MOST_SHAPES:
        return False
    if _try_order(*key) is not None:
        image_counts().turned_off.add(f"GaussianBlur (torch {torch.__version__})")
        return False
    return True


@Trial
def _try_order(padded: Size, taps: Size, *settings: Any) -> Unsupported | None:
    """Compare floats, since another order changes only a few levels in a million."""
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(3, *padded[::-1]), dtype=np.uint8).astype(np.float32)
    weights = rng.random(taps[::-1], np.float32)
    kernel = torch.from_numpy(weights).expand(3, 1, *weights.shape)
    theirs = torch.conv2d(torch.from_numpy(image)[None], kernel, groups=3)[0].numpy()
    # The first and the last pixel are among these, as the edges may have code of their own.
    spots = np.linspace(0, theirs.size - 1, _TRIAL_PIXELS).astype(np.intp)
    bands, rows, columns = np.unravel_index(spots, theirs.shape)
    ours = np.zeros(len(spots), np.float32)
    for (y, x), weight in np.ndenumerate(weights):
        exact = image[bands, rows + y, columns + x].astype(np.float64) * float(weight) + ours
        ours = exact.astype(np.float32)
    is_equal = np.array_equal(ours, theirs[bands, rows, columns])
    return None if is_equal else Unsupported("torch adds in another order")


@dataclass(frozen=True)
class GaussianBlur(Step):
    taps: Size
    sigma: tuple[float, float]
    v2: bool

    def __call__(self, plan: Plan, draws: Draws) -> None:
        blur = TorchBlur(self.taps, draws.uniform(*self.sigma), self.v2)
        if any(taps // 2 >= side for taps, side in zip(self.taps, plan.size, strict=True)):
            blur.apply(Image.new("RGB", plan.size))  # torch refuses this, and should do so now.
        plan.add(blur)


@translates("GaussianBlur")
def _gaussian_blur(step: Any, v2: bool) -> Step:
    across, down = stock.integers(step.kernel_size)
    return GaussianBlur((across, down), stock.bounds(step.sigma), v2)
