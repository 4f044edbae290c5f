"""Single random numbers as torchvision's transforms draw them, with torch and without it."""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

_T = TypeVar("_T")

_FLOAT = struct.Struct("f")
_EXP_ERROR = 2**-20  # torch's `exp` in float32 is well within this share of the true value.


class DirectDraws:
    """Calls into torch for each number, so that the user's code may draw in between."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self._generator = generator
        # These are reused, as each call hands the GIL over. Inference mode would lock them.
        with torch.inference_mode(False):
            self._real = torch.empty(1, dtype=torch.float32, device="cpu")
            self._whole = torch.empty(1, dtype=torch.int64, device="cpu")
        self._reals, self._wholes = self._real.numpy(), self._whole.numpy()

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


class SeededDraws:
    """Works out a newly seeded generator's numbers without torch, and so keeps the GIL.

    NumPy's old generator gives the same words. With `fused`, torch was built to multiply and add
    with one rounding.
    """

    def __init__(self, fused: bool) -> None:
        self._fused = fused
        self._source = np.random.RandomState(0)
        self._word: Callable[[], Any] = self._source._bit_generator.random_raw
        self._seed = self._used = 0

    def seed(self, seed: int) -> "SeededDraws":
        self._source.seed(seed & 0xFFFFFFFF)
        self._seed, self._used = seed, 0
        return self

    def uniform(self, low: float, high: float) -> float:
        self._used += 1
        start, end = float32(low), float32(high)
        scaled = (self._word() & 0xFFFFFF) * 2**-24 * float32(end - start)
        value = float32((scaled if self._fused else float32(scaled)) + start)
        # Releases of torch differ on a number that is rounded up to the end.
        return value if value < end else self._from_torch().uniform(low, high)

    def of_exp_uniform(self, low: float, high: float, use: Callable[[float], _T]) -> _T:
        """`use` rounds its result, so the last bits of torch's `exp` seldom matter."""
        value = math.exp(self.uniform(low, high))
        result = use(value * (1 - _EXP_ERROR))
        if result == use(value * (1 + _EXP_ERROR)):
            return result
        return self._from_torch().of_exp_uniform(low, high, use)

    def below(self, count: int) -> int:
        self._used += 1
        return int(self._word()) % count

    def _from_torch(self) -> DirectDraws:
        """Return torch's own generator, as it is before the latest draw."""
        generator = torch.Generator().manual_seed(self._seed)
        torch.rand(self._used - 1, generator=generator, dtype=torch.float32, device="cpu")
        return DirectDraws(generator)


@functools.cache
def find_rounding() -> bool | None:
    """Return the `fused` with which `SeededDraws` agrees with this torch, if there is one."""
    seed = 2**40 + 1

    def trial(draws: DirectDraws | SeededDraws) -> list[float]:
        ranges = [(0.08, 1.0), (-0.3, 0.7), (0.0, 1.0)] * 24
        return [*(draws.uniform(low, high) for low, high in ranges), draws.below(1000)]

    expected = trial(DirectDraws(torch.Generator().manual_seed(seed)))
    agreeing = (each for each in (False, True) if trial(SeededDraws(each).seed(seed)) == expected)
    return next(agreeing, None)
