"""The one way to time a part of the work: `with watch.timing(name)`.

Each moment goes to the innermost part that is running. So the parts add up to the whole, and code
that times itself need not know what is being timed around it.
"""

from collections.abc import Callable
from time import perf_counter


class Stopwatch:
    """It runs from when it is made. Whatever no block claims goes to the part `rest`."""

    def __init__(self, rest: str, clock: Callable[[], float] | None = None) -> None:
        self._seconds: dict[str, float] = {}
        self._running = [rest]
        self._clock = clock or perf_counter
        self._since = self._clock()

    def timing(self, name: str) -> "Stopwatch":
        """Use this in a `with` statement."""
        self.begin(name)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        self.end()

    def begin(self, name: str) -> None:
        self._settle()
        self._running.append(name)

    def end(self) -> None:
        self._settle()
        self._running.pop()

    def set_aside(self, name: str, seconds: float) -> None:
        """Give some seconds of the running part to another. C code has measured them."""
        if seconds:
            self._since += seconds
            self._seconds[name] = self._seconds.get(name, 0.0) + seconds

    def read(self) -> dict[str, float]:
        """Return the seconds of each part so far."""
        self._settle()
        return self._seconds

    def _settle(self) -> None:
        now = self._clock()
        name = self._running[-1]
        self._seconds[name] = self._seconds.get(name, 0.0) + now - self._since
        self._since = now
