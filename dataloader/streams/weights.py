"""Which dataset of a mixture each draw comes from.

The draws are spread evenly, and not at random. So the shares are right in any stretch of them, and
any draw's dataset, and how many that one has given before, follow from the draw's number alone.
Exact integers make that so on every machine.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from numbers import Real
from typing import Any

_ROUNDS = 4


class Weights:
    def __init__(self, weights: Sequence[float]) -> None:
        exact = list(map(Fraction, weights))
        unit = max(each.denominator for each in exact)  # Those of floats are powers of two.
        self._bounds = [0, *accumulate(int(each * unit) for each in exact)]

    def draw(self, number: int) -> tuple[int, int]:
        """Return the dataset of a draw, and the number of earlier draws from that dataset."""
        bounds = self._bounds
        low = 0
        high = len(bounds) - 1
        while high - low > 1:
            middle = (low + high) // 2
            part = bounds[middle] - bounds[low]
            whole = bounds[high] - bounds[low]
            earlier, rest = divmod(number * part + whole // 2, whole)
            if rest + part >= whole:
                number = earlier
                high = middle
            else:
                number -= earlier
                low = middle
        return low, number


def shuffled(index: int, size: int, seed: int) -> int:
    """Return an entry of a random permutation, which would take too long to make whole.

    A Feistel network permutes the numbers of some bits. Those beyond the size go through it again.
    """
    half = max((size - 1).bit_length() + 1, 6) // 2
    mask = (1 << half) - 1
    while True:
        left = index >> half
        right = index & mask
        for round in range(_ROUNDS):
            mixed = (right + seed + (round << 56)) * 0x9E3779B97F4A7C15 % 2**64
            mixed = (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 % 2**64
            left, right = right, left ^ (mixed >> 32 & mask)
        index = left << half | right
        if index < size:
            return index


def check_weights(weights: Any, count: int) -> tuple[float, ...]:
    if not isinstance(weights, Iterable) or isinstance(weights, str | Mapping | set):
        raise TypeError(f"weights must be a list with a number for each dataset, not {weights!r}")
    found = list(weights.tolist() if hasattr(weights, "tolist") else weights)
    if len(found) != count:
        raise ValueError(f"weights has {len(found)} numbers, but there are {count} datasets")
    for number, weight in enumerate(found):
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(f"weights[{number}] must be a number of at least 0, not {weight!r}")
    if not any(found):
        raise ValueError("weights are all 0: at least one must be above that")
    return tuple(map(float, found))
