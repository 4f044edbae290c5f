"""A step is our form of one transform. It draws that transform's numbers, and adds operations."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from dataloader.integrations.torchvision.draws import Draws, float32, permutation
from dataloader.vision.lazy.tracing import tracer
from dataloader.vision.ops import Operation
from dataloader.vision.plan import Plan


class Step:
    uses_globals = False  # If so, it draws from a global generator, and not only from `draws`.

    def __call__(self, plan: Plan, draws: Draws) -> None:
        raise NotImplementedError


class FixedStep(Step):
    """A step that draws nothing, and whose result a cache may keep."""

    @property
    def cache_key(self) -> str:
        raise NotImplementedError

    def add_to(self, plan: Plan) -> None:
        raise NotImplementedError

    def __call__(self, plan: Plan, draws: Draws) -> None:
        self.add_to(plan)


# This takes a transform, whether it is from v2, and the steps of the transforms inside it.
Translate = Callable[..., Step]

_T = TypeVar("_T", bound=Translate)

TRANSLATORS: dict[str, Translate] = {}


def translator(*names: str) -> Callable[[_T], _T]:
    """Register the function for the transforms that `stock.name_of` gives these names.

    It may raise anything. The transform then runs as written.
    """

    def register(function: _T) -> _T:
        TRANSLATORS.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True)
class Maybe(Step):
    probability: float
    operations: tuple[Operation, ...]

    @classmethod
    def of(cls, transform: Any, *operations: Operation) -> "Maybe":
        return cls(float32(transform.p), operations)

    def __call__(self, plan: Plan, draws: Draws) -> None:
        if draws.uniform(0.0, 1.0) < self.probability:
            for operation in self.operations:
                plan.add(operation)


@dataclass(frozen=True)
class Always(Step):
    operation: Operation

    def __call__(self, plan: Plan, draws: Draws) -> None:
        plan.add(self.operation)


@dataclass(frozen=True)
class Traced(Step):
    """A library's own code, which makes its own draws and calls only what a lazy image records."""

    uses_globals = True
    transform: Callable[[Any], Any]

    def __call__(self, plan: Plan, draws: Draws) -> None:
        self.transform(tracer(plan))


def traced(function: Callable[[Any], Any], size: tuple[int, int] = (1, 1)) -> list[Operation]:
    """Return what a function that draws nothing does to an image of this size."""
    function(tracer(plan := Plan(size, "RGB")))
    return plan.operations


class Choice(Step):
    """`choose` gives the places of the steps that are to run, in their order."""

    def __init__(
        self,
        steps: tuple[Step, ...],
        choose: Callable[[Draws], Iterable[int]],
        uses_globals: bool = False,
    ) -> None:
        self.steps, self._choose = steps, choose
        self.uses_globals = uses_globals or any(step.uses_globals for step in steps)

    def __call__(self, plan: Plan, draws: Draws) -> None:
        for place in self._choose(draws):
            self.steps[place](plan, draws)


@translator("Compose")
def _compose(transform: Any, v2: bool, *steps: Step) -> Step:
    return Choice(steps, lambda _: range(len(steps)))


@translator("RandomApply")
def _random_apply(transform: Any, v2: bool, *steps: Step) -> Step:
    probability = float32(transform.p)

    def choose(draws: Draws) -> Iterable[int]:
        drawn = draws.uniform(0.0, 1.0)
        return range(len(steps)) if drawn < probability or (drawn == probability and not v2) else ()

    return Choice(steps, choose)


@translator("RandomChoice")
def _random_choice(transform: Any, v2: bool, *steps: Step) -> Step:
    weights = None if transform.p is None else list(transform.p)
    if v2:
        shares = torch.tensor(weights)
        return Choice(steps, lambda _: [int(torch.multinomial(shares, 1))], uses_globals=True)
    return Choice(steps, lambda _: random.choices(range(len(steps)), weights), uses_globals=True)


@translator("RandomOrder")
def _random_order(transform: Any, v2: bool, *steps: Step) -> Step:
    def shuffled(_: Draws) -> list[int]:
        random.shuffle(order := list(range(len(steps))))
        return order

    if v2:
        return Choice(steps, lambda draws: permutation(draws, len(steps)))
    return Choice(steps, shuffled, uses_globals=True)
