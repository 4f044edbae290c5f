"""The translator of torchvision's and timm's transforms."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from dataloader.core.generators import get_states, global_generators, set_states
from dataloader.fusion.fuser import fuse_with
from dataloader.fusion.translator import BesideLabels, Ending, Refusal, Role, Translator
from dataloader.pixels.images import LARGE_PIXELS
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock, translate
from dataloader.translators.torchvision.draws import global_draws
from dataloader.translators.torchvision.erasing import ERASERS
from dataloader.translators.torchvision.registry import STEP_MAKERS
from dataloader.translators.torchvision.steps import FixedStep, Step
from dataloader.translators.torchvision.stock import has_stock_defaults
from dataloader.translators.torchvision.tensors import CONVERSIONS, GEOMETRY, VALUES

_LIGHT = (*GEOMETRY, "RandomVerticalFlip", "Pad", "RandomGrayscale", "timm.ResizeKeepRatio")
_BESIDE_LABELS = ("ToImage", "ToDtype", "Normalize")


class TorchvisionTranslator(Translator):
    def knows(self, transform: Any) -> bool:
        """A lone crop, resize or flip gains all that it can from a lazy image."""
        name = stock.name_of(transform)
        return name in CONVERSIONS or (name in STEP_MAKERS and name not in GEOMETRY)

    def parts_of(self, transform: Any) -> Sequence[Any]:
        return stock.parts_of(transform) or ()

    def is_compose(self, transform: Any) -> bool:
        return stock.name_of(transform) == "Compose" and stock.parts_of(transform) is not None

    def role_of(self, transform: Any) -> Role:
        name = stock.name_of(transform)
        if name in CONVERSIONS:
            return Role.CONVERSION
        if name in VALUES or name in ERASERS:
            return Role.ON_VALUES
        return Role.KNOWN if name in STEP_MAKERS else Role.UNKNOWN

    def translate_step(self, transform: Any) -> Step | Refusal:
        return translate.translate_step(transform, self.mode)

    def translate_ending(self, transforms: Sequence[Any]) -> Ending | Refusal:
        return translate.translate_ending(transforms, self.mode)

    def planner(self, steps: Sequence[Step]) -> Callable[[Plan], bool]:
        generators = {}
        if not all(isinstance(step, FixedStep) for step in steps):
            generators = global_generators({"torch"}.union(*(step.generators for step in steps)))
        return partial(_add_to, steps, generators)

    def watched(self, transform: Any) -> list[Any]:
        """Steps that run as written may change as they like."""
        known = [each for each in self.within(transform) if self.role_of(each) is not Role.UNKNOWN]
        known += [held for each in known for held in vars(each).get("_modules", {}).values()]
        return [*known, *set(map(type, known))]

    def obstacle(self) -> str | None:
        return None if has_stock_defaults() else "torch's default dtype or device has been changed"

    def is_light(self, transform: Any) -> bool:
        """A step that makes a large image is not, however small the one that it gets."""
        if self.mode == "L" and stock.name_of(transform) in VALUES:
            return True
        if stock.name_of(transform) not in _LIGHT:
            return False
        size = getattr(transform, "size", None)
        return size is None or int(np.max(size)) ** 2 < LARGE_PIXELS

    def with_fused_parts(self, transform: Any) -> Any:
        """A container with an unknown part makes its own draws, and calls fused forms of others."""
        if stock.name_of(transform) not in stock.CONTAINERS:
            return transform
        fused = {}
        for part in filter(callable, self.parts_of(transform)):
            faster = fuse_with(self, part)
            if faster is not part:
                fused[id(part)] = faster
        if not fused:
            return transform
        twin = copy.copy(transform)
        vars(twin)["transforms"] = _FusedParts(transform.transforms, fused)
        return twin

    def beside_labels(self, transform: Any, flat: Sequence[Any]) -> BesideLabels | None:
        """From `ToImage` on, v2's steps treat an image alike whatever comes with it."""
        names = list(map(stock.name_of, flat))
        if "ToImage" not in names:
            return None
        start = names.index("ToImage")
        values = list(takewhile(lambda each: stock.name_of(each) in _BESIDE_LABELS, flat[start:]))
        for steps in (values, values[:1]):
            if all(map(stock.is_v2, (transform, *steps))):
                ending = self.translate_ending(steps)
                if not isinstance(ending, Refusal):
                    return BesideLabels(start=start, end=start + len(steps), ending=ending)
        return None


TRANSLATOR = TorchvisionTranslator()


def _add_to(steps: Sequence[Step], generators: dict[str, Any], plan: Plan) -> bool:
    if not has_stock_defaults():
        return False
    states = get_states(generators)
    draws = global_draws()
    try:
        for step in steps:
            step(plan, draws)
    except Exception:  # Run as written, the step raises its own error after its own draws.
        set_states(generators, states)
        return False
    return True


class _FusedParts(Sequence[Any]):
    """A view of a container's own list, since one of its parts may replace another."""

    def __init__(self, parts: Sequence[Any], fused: dict[int, Any]) -> None:
        self._parts = parts
        self._fused = fused

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        part = self._parts[index]
        return self._fused.get(id(part), part)
