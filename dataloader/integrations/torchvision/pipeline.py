"""A run of steps, with the array that it ends in."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from dataloader.integrations.torchvision.draws import Draws, current_draws
from dataloader.integrations.torchvision.steps import FixedStep, Step
from dataloader.vision.kernel import Form, Output
from dataloader.vision.plan import Plan


@dataclass(frozen=True)
class FusedPipeline:
    steps: tuple[Step, ...]
    output: Output
    form: Form | None

    @cached_property
    def _fixed(self) -> tuple[FixedStep, ...]:
        """These come before the first step of another kind."""
        found: Any = takewhile(lambda step: isinstance(step, FixedStep), self.steps)
        return tuple(found)

    @cached_property
    def uses_globals(self) -> bool:
        return any(step.uses_globals for step in self.steps)

    @property
    def cache_key(self) -> str:
        return ";".join(step.cache_key for step in self._fixed)

    @property
    def is_random(self) -> bool:
        return len(self._fixed) < len(self.steps)

    def apply_fixed(self, plan: Plan) -> None:
        for step in self._fixed:
            step.add_to(plan)

    def apply_random(self, plan: Plan) -> None:
        draws: Draws | None = None
        for step in self.steps[len(self._fixed) :]:
            step(plan, draws := draws or current_draws())
