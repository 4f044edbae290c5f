"""Where a loop's time has gone, as a model that can say what a change would gain.

Without workers, loading and the loop take turns. With workers, the slowest of four sets the pace:
the loop, the thread of `batch_transform`, each worker's share of the loading, and the cores that
all of them need. Whatever the model does not explain is taken to stay as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from dataloader.core.machine import allowed_cores, count_cores, cpu_quota
from dataloader.core.ranks import ranks_on_machine
from dataloader.core.steps import READ
from dataloader.stats.collector import StatsCollector

STAGED = "batch_transform"

_PER_BATCH = 7e-5  # The loop and a worker each take about this long to exchange a task and a batch.
_HOLDS_THE_GIL = 0.75  # In a process that uses fewer cores, no thread waits long for the GIL.


class Shares(NamedTuple):
    """These divide the loading time."""

    running: float
    queued: float  # The worker was ready, and had no core.
    blocked: float  # It waited for something else, such as storage.


@dataclass(frozen=True)
class Workload:
    """All but the two counts are seconds, added up over one loop."""

    workers: int
    cores: float  # The job has used these, or they were idle.
    loop: float
    loop_running: float
    staged: float
    running: float
    blocked: float
    locked: float = 0.0  # Worker threads have waited for the GIL, so more of them would not help.
    starting: float = 0.0
    exchanging: float = 0.0  # Only a loop with workers spends this.

    def seconds(self) -> float:
        loading = self.running + self.blocked + self.locked
        on_cores = (self.running + self.locked + self.loop_running) / self.cores
        if not self.workers:
            return max(self.loop + loading, self.staged, on_cores)
        each_worker = (loading + self.exchanging) / self.workers
        on_cores += 2 * self.exchanging / self.cores
        return self.starting + max(self.loop + self.exchanging, self.staged, each_worker, on_cores)


class Forecast:
    """The model of one loop. `spent` has the seconds of each stage, or of its steps."""

    def __init__(self, totals: StatsCollector, spent: Mapping[str, float]) -> None:
        self._totals = totals
        self._use = totals.core_watch.use()
        self.loading = sum(spent.values()) - spent.get(STAGED, 0.0)
        self.shares = self._find_shares()
        running = self.loading * self.shares.running
        blocked = self.loading * self.shares.blocked
        apart_from_reading = max(blocked - spent.get(READ, 0.0), 0.0)
        locked = apart_from_reading if self._contends_for_gil(running) else 0.0
        self.now = Workload(
            workers=totals.options.num_workers,
            cores=self._usable_cores(running),
            loop=totals.span - totals.waited,
            loop_running=self._loop_running(running),
            staged=spent.get(STAGED, 0.0),
            running=running,
            blocked=blocked - locked,
            locked=locked,
            starting=self._starting(),
            exchanging=_PER_BATCH * totals.batches,
        )

    @property
    def unexplained(self) -> float:
        return max(self._totals.elapsed - self.now.seconds(), 0.0)

    @property
    def has_seen_cores(self) -> bool:
        """A loop may end before it has shown whether any core is idle."""
        return self._use is not None

    @property
    def taken_cores(self) -> float:
        """Other processes have used this many of the cores that the job may use."""
        return max(count_cores() - self.now.cores, 0.0)

    def gain(self, changed: Workload) -> float:
        """Say how many times as fast the loop would be."""
        after = changed.seconds() + self.unexplained
        return (self.now.seconds() + self.unexplained) / after if after else 1.0

    def _find_shares(self) -> Shares:
        usage = self._totals.usage
        if not usage.seconds:
            return Shares(running=1.0, queued=0.0, blocked=0.0)
        running = min(usage.running / usage.seconds, 1.0)
        queued = (usage.queued or 0.0) / usage.seconds
        if self._use is not None and self._use.idle is not None:
            at_work = max(len(allowed_cores()) - self._use.idle, 1.0)
            queued += self._use.stolen / at_work
        queued = min(queued, 1.0 - running)
        return Shares(running, queued, blocked=1.0 - running - queued)

    def _contends_for_gil(self, running: float) -> bool:
        totals = self._totals
        # In a very short loop, only the workers' own use of the cores is known.
        own = running / (totals.elapsed or 1.0) if self._use is None else self._use.own
        return own >= _HOLDS_THE_GIL and totals.options.backend == "thread"

    def _loop_running(self, running: float) -> float:
        totals = self._totals
        if self._use is None:
            return 0.0
        own = self._use.own * totals.span
        if totals.options.shares_dataset:
            own -= running * totals.span / (totals.elapsed or 1.0)
        if totals.options.num_workers:
            return max(own - _PER_BATCH * totals.batches, 0.0)
        # torch's threads spin between the small operations of a sample, and a worker has none.
        return min(max(own, 0.0), (totals.span - totals.waited) * count_cores())

    def _usable_cores(self, running: float) -> float:
        totals = self._totals
        if totals.options.backend == "ray":  # Its workers may be on other machines.
            return inf
        if self._use is None or self._use.idle is None:
            return count_cores() / ranks_on_machine()
        used = self._use.own
        if not totals.options.shares_dataset:
            used += running / (totals.elapsed - self._starting() or 1.0)
        spare = min(self._use.idle, max(cpu_quota() - used * ranks_on_machine(), 0.0))
        return min(max(used + spare / ranks_on_machine(), 0.01), count_cores())

    def _starting(self) -> float:
        """The first batch takes this much longer than it takes to load."""
        totals = self._totals
        if not totals.options.num_workers:
            return 0.0
        return max(totals.startup - totals.first_loading, 0.0)
