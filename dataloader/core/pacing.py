"""Spacing out measurements, so that they cost next to nothing on any machine."""

from time import perf_counter

_SHARE = 0.005  # A measurement may take this share of the time.


class Pacer:
    """Take a measurement in a `with` block, whenever one `is_due`."""

    def __init__(self, interval: float, first_after: float = 0.0) -> None:
        self._interval = interval
        self._due = perf_counter() + first_after

    def is_due(self) -> bool:
        return perf_counter() >= self._due

    def __enter__(self) -> None:
        self._began = perf_counter()

    def __exit__(self, *exc_info: object) -> None:
        now = perf_counter()
        self._due = now + max(self._interval, (now - self._began) / _SHARE)
