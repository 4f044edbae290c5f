"""The transforms that choose among others."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision.draws import Draws, float32, permutation
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Step


class Choice(Step):
    """`choose` gives the places of the steps that are to run, in their order."""

    def __init__(
        self,
        steps: tuple[Step, ...],
        choose: Callable[[Draws], Iterable[int]],
        *generators: str,
    ) -> None:
        self.steps = steps
        self._choose = choose
        self.generators = frozenset(generators).union(*(step.generators for step in steps))

    def __call__(self, plan: Plan, draws: Draws) -> None:
        for place in self._choose(draws):
            self.steps[place](plan, draws)


@translates("Compose")
def _compose(transform: Any, v2: bool, *steps: Step) -> Step:
    return Choice(steps, lambda _: range(len(steps)))


@translates("RandomApply")
def _random_apply(transform: Any, v2: bool, *steps: Step) -> Step:
    probability = float32(transform.p)

    def choose(draws: Draws) -> Iterable[int]:
        drawn = draws.uniform(0.0, 1.0)
        return range(len(steps)) if drawn < probability or (drawn == probability and not v2) else ()

    return Choice(steps, choose)


@translates("RandomChoice")
def _random_choice(transform: Any, v2: bool, *steps: Step) -> Step:
    weights = None if transform.p is None else list(transform.p)
    if v2:
        shares = torch.tensor(weights)
        return Choice(steps, lambda _: [int(torch.multinomial(shares, 1))], "torch")
    return Choice(steps, lambda draws: draws.random.choices(range(len(steps)), weights), "random")


@translates("RandomOrder")
def _random_order(transform: Any, v2: bool, *steps: Step) -> Step:
    def shuffled(draws: Draws) -> list[int]:
        order = list(range(len(steps)))
        draws.random.shuffle(order)
        return order

    if v2:
        return Choice(steps, lambda draws: permutation(draws, len(steps)))
    return Choice(steps, shuffled, "random")
