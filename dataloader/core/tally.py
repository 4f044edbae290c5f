"""What a thread measures and counts while it loads one batch, for `stats()`."""

import threading

from dataloader.core.image_counts import ImageCounts
from dataloader.core.stopwatch import Stopwatch


class Tally:
    """Within this block, the thread's counts go here. Blocks nest, as loaders may."""

    def __init__(self) -> None:
        self.watch = Stopwatch("collate")
        self.images = ImageCounts()
        self.cached_samples = 0
        self.step_seconds: dict[str, float] = {}  # These are parts of one of the watch's stages.

    def __enter__(self) -> "Tally":
        self._outer = _this_thread.tally
        _this_thread.tally = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        _this_thread.tally = self._outer


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.tally = Tally()  # Outside a loader, nobody reads this one.


_this_thread = _ThisThread()


def current_tally() -> Tally:
    return _this_thread.tally


def image_counts() -> ImageCounts:
    return _this_thread.tally.images


def timing(stage: str) -> Stopwatch:
    """Count a `with` block for this stage of the batch that is being loaded."""
    return _this_thread.tally.watch.timing(stage)
