"""What a loader reports about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from dataloader.core.stored import Stored
from dataloader.stats import text


def _figure(default: Any) -> Any:
    """Two reports are equal if their loops took the same path."""
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Stats(Stored):
    """What `loader.stats()` returns. Printing it gives a short report, with the verdict first.

    It describes the latest loop. Before the first one, it says only which path will run.

    Attributes:
        verdict: Whether the loop waited for data, and for how long.
        advice: The one change that would help most, what it should gain, and why.
        expected_gain: How many times as fast the loop should be after that change, or else 1.
        advised_options: The loader's arguments that make the change, if any do.
        backend: Where the workers run: "inline", "thread", "process" or "ray".
        num_workers: The number of workers.
        path: "tuned" if whole batches are made at once, and "plain" if sample by sample.
        detail: The name of the tuned path's kernel, or the reason why the plain path runs.
        batches: The number of batches that have been delivered.
        samples: The number of samples in them.
        unit: What `samples` and all rates count. It is "sample", or "item" if the loader does not
            batch and cannot tell how many samples each of the dataset's items holds.
        images_per_second: The rate of samples of any kind, including the start and the loop's work.
        seconds: The time from `iter` to the latest batch.
        waited_seconds: The part of that time which the loop spent in `iter` and `next`.
        wait_share: The share of the time since the first batch that the loop spent in `next`.
        first_batch_seconds: The time that `iter` and the first `next` took.
        core_wait_share: The share of the loading time in which a worker was ready, but had no
            core. It is None where the system does not tell.
        other_wait_share: The share of the loading time in which a worker waited for anything
            else, such as storage, a server or a lock.
        copied_bytes: The most memory of the training process that one forked worker has copied.
        cached_share: The share of the images that came from a cache.
        cache_bytes: The size of that cache. Of several, it is the largest.
        cache_advice: What a cache would save and need, if there is none and that is worth it.
        read_share: The share of the images that the C readers decoded, or the cache gave.
        fused_share: The share of the calls of a transform that were fused.
        obstacle: The first thing that kept an image from being read or fused in C.
        limits: The large parts of the loading time that this library does not shorten.
        turned_off: The operations that run as written, as ours differ from the installed library's.
        stages: A worker's seconds for one sample in each stage, slowest first, including waits.
        steps: The same for the parts of the stage "dataset", or on the tuned path of "transform".
        bottleneck: The slowest stage or step. It is "loop" if the loop waits for under 5% of the
            time, or if it has no workers and takes longer than any stage or step.
    """

    backend: str
    path: str
    detail: str
    samples: int = _figure(0)
    images_per_second: float = _figure(0.0)
    wait_share: float = _figure(0.0)
    first_batch_seconds: float = _figure(0.0)
    cached_share: float = _figure(0.0)
    stages: Mapping[str, float] = field(default_factory=dict, compare=False)
    advice: str = _figure("")
    read_share: float = _figure(0.0)
    fused_share: float = _figure(0.0)
    obstacle: str = _figure("")
    turned_off: tuple[str, ...] = _figure(())
    steps: Mapping[str, float] = field(default_factory=dict, compare=False)
    bottleneck: str = _figure("")
    cache_bytes: int = _figure(0)
    cache_advice: str = _figure("")
    verdict: str = _figure("")
    expected_gain: float = _figure(1.0)
    advised_options: Mapping[str, object] | None = _figure(None)
    num_workers: int = _figure(0)
    batches: int = _figure(0)
    unit: str = _figure("sample")
    seconds: float = _figure(0.0)
    waited_seconds: float = _figure(0.0)
    core_wait_share: float | None = _figure(None)
    other_wait_share: float = _figure(0.0)
    copied_bytes: int = _figure(0)
    limits: tuple[str, ...] = _figure(())

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute as a plain value, which a logger or `json.dump` takes."""
        # A report that an earlier release has pickled may lack the dicts.
        values = {each.name: getattr(self, each.name, {}) for each in fields(self)}
        return {name: _plain(value) for name, value in values.items()}

    def __str__(self) -> str:
        return "\n".join(text.lines_of(self.to_dict()))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value
