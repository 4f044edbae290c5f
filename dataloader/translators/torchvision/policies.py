"""`RandAugment`, `TrivialAugmentWide` and `AutoAugment`.

They draw names and magnitudes here. torchvision's own code says what each name does.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from dataloader.core.sizes import Size
from dataloader.fusion.lazy.tracing import traced
from dataloader.pixels.ops import Operation, colour
from dataloader.pixels.ops.filters import Sharpness
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws, float32
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Step
from dataloader.translators.torchvision.trials import require_operations

# These read the pixels, so they cannot be traced.
_ENHANCERS: dict[str, Callable[[float], Operation]] = {
    "Brightness": lambda magnitude: colour.Brightness(1.0 + magnitude),
    "Color": lambda magnitude: colour.Saturation(1.0 + magnitude),
    "Contrast": lambda magnitude: colour.Contrast(1.0 + magnitude),
    "Sharpness": lambda magnitude: Sharpness(1.0 + magnitude),
    "AutoContrast": lambda _: colour.Autocontrast(),
    "Equalize": lambda _: colour.Equalize(),
}
_AUTO_AUGMENT_BINS = 10

# For each name, this has its magnitudes if it has any, and whether their sign is drawn.
Space = dict[str, tuple[list[float], bool]]


class _Policy(Step):
    def __init__(self, transform: Any, v2: bool) -> None:
        stock.fill_of(transform, v2)  # This refuses a fill that depends on the image's type.
        self.transform = transform
        self.v2 = v2
        if v2:  # The class's own may change.
            transform._AUGMENTATION_SPACE = dict(transform._AUGMENTATION_SPACE)
        self._space = functools.lru_cache(64)(self._find_space)
        self._operations = functools.lru_cache(1024)(self._find_operations)
        state = stock.state_of([transform])
        for name, (magnitudes, _) in self._space((32, 32)).items():
            magnitude = magnitudes[len(magnitudes) // 2] if magnitudes else 0.0
            require_operations(
                (state, name),
                functools.partial(self._apply, name, magnitude),
                functools.partial(self._find_operations, name, magnitude),
            )

    def __call__(self, plan: Plan, draws: Draws) -> None:
        for name, magnitude in self.choose(self._space(plan.size), draws):
            plan.extend(self._operations(name, magnitude, plan.size))

    def choose(self, space: Space, draws: Draws) -> Iterator[tuple[str, float]]:
        raise NotImplementedError

    def magnitude(self, space: Space, name: str, bin: int, draws: Draws) -> float:
        magnitudes, is_signed = space[name]
        is_negative = is_signed and (draws.uniform(0.0, 1.0) <= 0.5 if self.v2 else draws.below(2))
        return (magnitudes[bin] if magnitudes else 0.0) * (-1.0 if is_negative else 1.0)

    def _find_space(self, size: Size) -> Space:
        given = self.transform
        (width, height) = size
        bins = getattr(given, "num_magnitude_bins", _AUTO_AUGMENT_BINS)
        if self.v2:
            space = given._AUGMENTATION_SPACE.items()
            found = {name: (make(bins, height, width), signed) for name, (make, signed) in space}
        elif isinstance(self, TrivialAugmentWide):
            found = given._augmentation_space(bins)
        else:
            found = given._augmentation_space(bins, (height, width))
        return {
            name: (values.double().tolist() if getattr(values, "ndim", 0) else [], signed)
            for name, (values, signed) in found.items()
        }

    def _find_operations(self, name: str, magnitude: float, size: Size) -> list[Operation]:
        if name in _ENHANCERS:
            return [_ENHANCERS[name](magnitude)]
        return traced(functools.partial(self._apply, name, magnitude), size)

    def _apply(self, name: str, magnitude: float, image: Any) -> Any:
        given = self.transform
        if self.v2:
            apply = given._apply_image_or_video_transform
            fill = given._fill
        else:
            apply = sys.modules[type(given).__module__]._apply_op
            fill = given.fill
        return apply(image, name, magnitude, interpolation=given.interpolation, fill=fill)


@translates("RandAugment")
class RandAugment(_Policy):
    def choose(self, space: Space, draws: Draws) -> Iterator[tuple[str, float]]:
        for _ in range(self.transform.num_ops):
            name = list(space)[draws.below(len(space))]
            yield name, self.magnitude(space, name, self.transform.magnitude, draws)


@translates("TrivialAugmentWide")
class TrivialAugmentWide(_Policy):
    def choose(self, space: Space, draws: Draws) -> Iterator[tuple[str, float]]:
        name = list(space)[draws.below(len(space))]
        bins = len(space[name][0])
        yield name, self.magnitude(space, name, draws.below(bins) if bins else 0, draws)


@translates("AutoAugment")
class AutoAugment(_Policy):
    def choose(self, space: Space, draws: Draws) -> Iterator[tuple[str, float]]:
        policies = self.transform._policies if self.v2 else self.transform.policies
        policy = policies[draws.below(len(policies))]
        if self.v2:
            for name, probability, bin in policy:
                if draws.uniform(0.0, 1.0) <= float32(probability):
                    yield name, self.magnitude(space, name, bin, draws)
            return
        chances = [draws.uniform(0.0, 1.0) for _ in range(2)]
        signs = [2.0 * draws.below(2) - 1 for _ in range(2)]
        for place, (name, probability, bin) in enumerate(policy):
            if chances[place] <= float32(probability):
                magnitudes, is_signed = space[name]
                magnitude = 0.0 if bin is None else magnitudes[bin]
                yield name, magnitude * signs[place] if is_signed else magnitude
