"""Single random numbers as torchvision's transforms draw them, with torch and without it."""

import functools
import math
import random
import struct
from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

import numpy as np
import torch

from dataloader.vision.kernel import native

_T = TypeVar("_T")

_FLOAT = struct.Struct("f")
_EXP_ERROR = 2**-20  # torch's `exp` in float32 is well within this share of the true value.


class _OtherGenerators:
    """Where a step gets the numbers that are not torch's. A trial has private ones."""

    random: Any = random
    numpy: Any = np.random

    def bind(self, transform: Any) -> Any:
        """Return a form of a library's transform whose own code draws from these."""
        return transform


class DirectDraws(_OtherGenerators):
    """Calls into torch for each number, so that the user's code may draw in between."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self._generator = generator
        # These are reused, as each call hands the GIL over. Inference mode would lock them.
        with torch.inference_mode(False):
            self._real = torch.empty(1, dtype=torch.float32, device="cpu")
            self._whole = torch.empty(1, dtype=torch.int64, device="cpu")
        self._reals, self._wholes = self._real.numpy(), self._whole.numpy()

    def seed(self, seed: int) -> None:
        assert self._generator is not None
        self._generator.manual_seed(seed)

    def uniform(self, low: float, high: float) -> float:
        self._real.uniform_(low, high, generator=self._generator)
        return float(self._reals[0])

    def of_exp_uniform(self, low: float, high: float, use: Callable[[float], _T]) -> _T:
        self._real.uniform_(low, high, generator=self._generator).exp_()
        return use(float(self._reals[0]))

    def below(self, count: int) -> int:
        self._whole.random_(count, generator=self._generator)
        return int(self._wholes[0])


def float32(value: float) -> float:
    rounded: float = _FLOAT.unpack(_FLOAT.pack(value))[0]
    return rounded


class PrivateDraws(_OtherGenerators):
    """Works out the numbers of a generator of its own without torch, and so keeps the GIL."""

    def __init__(self, rounding: tuple[bool, bool]) -> None:
        twister = self.twister = native.Twister(*rounding)
        self.seed: Callable[[int], None] = twister.seed
        self.uniform: Callable[[float, float], float] = twister.uniform
        self.below: Callable[[int], int] = twister.below

    def of_exp_uniform(self, low: float, high: float, use: Callable[[float], _T]) -> _T:
        """`use` rounds its result, so the last bits of torch's `exp` seldom matter."""
        value = math.exp(power := self.uniform(low, high))
        result = use(value * (1 - _EXP_ERROR))
        if result == use(value * (1 + _EXP_ERROR)):
            return result
        return use(torch.tensor([power], dtype=torch.float32, device="cpu").exp_().item())


Draws = DirectDraws | PrivateDraws


def private_draws(seed: int) -> Draws:
    """Draw what a torch generator with this seed would."""
    rounding = find_rounding()
    draws = DirectDraws(torch.Generator()) if rounding is None else PrivateDraws(rounding)
    draws.seed(seed)
    return draws


@functools.cache
def find_rounding() -> tuple[bool, bool] | None:
    """Find the way of rounding with which `PrivateDraws` agrees with this torch, if any."""

    def trial(draws: Draws) -> list[float]:
        draws.seed(2**40 + 1)
        # The last range is so short that numbers are often rounded up to its end.
        ranges = [(0.08, 1.0), (-0.3, 0.7), (0.0, 1.0), (1.0, 1 + 2**-23)] * 24
        return [*(draws.uniform(low, high) for low, high in ranges), draws.below(1000)]

    expected = trial(DirectDraws(torch.Generator()))
    ways = product((False, True), (False, True)) if native else ()
    return next((way for way in ways if trial(PrivateDraws(way)) == expected), None)
