"""Single random numbers as torchvision's transforms draw them, with torch and without it."""

import math
import random
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, TypeVar

import numpy as np
import torch

from dataloader.core.context import current
from dataloader.core.extension import native
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.core.worker_info import is_thread, this_worker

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
        self._reals = self._real.numpy()
        self._wholes = self._whole.numpy()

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
        power = self.uniform(low, high)
        value = math.exp(power)
        result = use(value * (1 - _EXP_ERROR))
        if result == use(value * (1 + _EXP_ERROR)):
            return result
        return use(torch.tensor([power], dtype=torch.float32, device="cpu").exp_().item())


Draws = DirectDraws | PrivateDraws


def private_draws(seed: int) -> Draws:
    """Draw what a torch generator with this seed would."""
    rounding = find_rounding()
    draws: Draws
    if isinstance(rounding, Unsupported):
        draws = DirectDraws(torch.Generator())
    else:
        draws = PrivateDraws(rounding)
    draws.seed(seed)
    return draws


@Trial
def find_rounding() -> tuple[bool, bool] | Unsupported:
    """Find the way of rounding with which `PrivateDraws` agrees with this torch, if any."""

    def trial(draws: Draws) -> list[float]:
        draws.seed(2**40 + 1)
        # The last range is so short that numbers are often rounded up to its end.
        ranges = [(0.08, 1.0), (-0.3, 0.7), (0.0, 1.0), (1.0, 1 + 2**-23)] * 24
        return [*(draws.uniform(low, high) for low, high in ranges), draws.below(1000)]

    expected = trial(DirectDraws(torch.Generator()))
    ways = product((False, True), (False, True)) if native else ()
    for way in ways:
        if trial(PrivateDraws(way)) == expected:
            return way
    return Unsupported("torch draws other numbers")


@contextmanager
def drawing_for(generator: torch.Generator, rounding: tuple[bool, bool]) -> Iterator[Any]:
    """Yield a twister that draws the generator's next numbers. The generator then catches up."""
    twister = native.Twister(*rounding)
    twister.follow(generator.get_state().numpy().tobytes())
    yield twister
    torch.rand(twister.drawn(), generator=generator, dtype=torch.float32, device="cpu")


@Trial
def try_following() -> tuple[bool, bool] | Unsupported:
    """torch does not document its generator's state. This returns the way of rounding."""
    rounding = find_rounding()
    if isinstance(rounding, Unsupported):
        return rounding
    ours, theirs = (torch.Generator().manual_seed(1) for _ in range(2))
    for count in (3, 621, 5, 640):  # The state is made anew after 624 words.
        with drawing_for(ours, rounding) as twister:
            numbers = [twister.below(1000) for _ in range(count)]
        expected = torch.randint(1000, (count,), generator=theirs, device="cpu").tolist()
        if numbers != expected or not torch.equal(ours.get_state(), theirs.get_state()):
            return Unsupported("torch keeps its generator's state in another way")
    return rounding


class _Thread(threading.local):
    def __init__(self) -> None:
        self.shared = DirectDraws()
        self.for_sample: Draws | None = None
        self.for_life: Draws | None = None


_thread = _Thread()


def global_draws() -> DirectDraws:
    return _thread.shared


def current_draws() -> Draws:
    """Choose the generator for the sample that is being loaded."""
    context = current.context
    info = this_worker.info
    if context is not None and context.seeded and context.seed_globals is None:
        draws = _thread.for_sample = _thread.for_sample or private_draws(0)
        draws.seed(context.seed())
        return draws
    if info is None or not is_thread(info):
        return _thread.shared
    # A worker thread has one generator for life, seeded as torch would seed a process.
    if _thread.for_life is None:
        _thread.for_life = private_draws(info.seed)
    return _thread.for_life


def permutation(draws: Draws, count: int) -> list[int]:
    """Draw what `torch.randperm` does."""
    order = list(range(count))
    for at in range(count - 1):
        other = at + draws.below(count - at)
        order[at], order[other] = order[other], order[at]
    return order
