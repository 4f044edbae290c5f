"""The one policy for giving up on a faster route that brings nothing.

Trying costs a little for each image, and some programs never gain. But a program may change, so no
route is given up for good. It rests, for so long that all the failed tries are a small share of the
work. Only speed depends on this, since a route gives the same bits as the code that it replaces.
"""

from math import inf


class Patience:
    def __init__(self, most_lost: float, rest_per_loss: float) -> None:
        """Losses and turns of rest each have a unit of the caller's choice."""
        self._most_lost = most_lost
        self._rest_per_loss = rest_per_loss
        self._lost = 0.0
        self._failures = 0
        self._rest = 0.0

    @property
    def is_resting(self) -> bool:
        return self._rest > 0

    def rest(self, turns: float = 1) -> None:
        self._rest -= turns

    def gain(self, amount: float = inf) -> None:
        """Forgive this much of what has been lost, or by default all of it."""
        if amount >= self._lost:
            self._lost = 0.0
            self._failures = 0
        else:
            self._lost -= amount

    def lose(self, amount: float = 1) -> None:
        """One try alone never ends the patience, however large it was."""
        self._lost += amount
        self._failures += 1
        if self._lost >= self._most_lost and self._failures > 1:
            self._rest = self._lost * self._rest_per_loss
            self.gain()
