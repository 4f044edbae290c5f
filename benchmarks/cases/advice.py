"""Whether the report's first advice is true, for real projects' kinds of code.

Each loader runs for two epochs, and the advice is that of the second. It is then followed, and the
two loaders take turns. If it names no option, three are tried all the same. The advice is asked
for once more while other processes keep every core busy.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from benchmarks.cases.projects import ROWS, files_of
from benchmarks.harness import Figures, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.workloads import WORKERS

STARTS = {
    "Two persistent workers": {"num_workers": WORKERS, "persistent_workers": True},
    "No workers, under dataloader run": {},
}
OTHER_OPTIONS = [
    {"cache": "memory"},
    {"num_workers": 2 * WORKERS},
    {"num_workers": WORKERS, "backend": "process"},
]


@dataclass(frozen=True)
class Result:
    action: str
    promised: float
    came: Figures  # If no option was advised, this is the best of the others.
    wants_workers_when_busy: bool


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        yield


def advice_for(loader):
    for _ in range(2):
        epoch_seconds(loader)
    return loader.stats()


def measure(title, paths, start, turns):
    import cv2
    import torch

    from benchmarks.projects import PROJECTS
    from dataloader.torch.takeover import take_over

    warnings.simplefilter("ignore", DeprecationWarning)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    take_over()
    dataset = PROJECTS[title].make(paths, list(range(len(paths))))
    make = partial(torch.utils.data.DataLoader, dataset, PROJECTS[title].batch_size, True)
    before = make(**start)
    stats = advice_for(before)
    changes = [stats.advised_options] if stats.advised_options else OTHER_OPTIONS
    changed = [make(**start | change) for change in changes]
    contenders = {each: partial(epoch_seconds, each) for each in (before, *changed)}
    seconds = take_turns(contenders, turns, warm_up=2)
    came = max((seconds[before].over(seconds[each]) for each in changed), key=attrgetter("median"))
    with busy_cores():
        # With a worker for each core, more could hardly be advised.
        loader = make(**start | {"num_workers": min(start.get("num_workers", 0), 1)})
        when_busy = advice_for(loader).advised_options or {}
    action = stats.advice.partition(". ")[0].partition(",")[0].removesuffix(" to the loader")
    return Result(action, stats.expected_gain, came, "num_workers" in when_busy)


def run(settings):
    from benchmarks.projects import PROJECTS

    with tempfile.TemporaryDirectory() as folder:
        for name, start in STARTS.items():
            table = Table(name, "First advice", "Promised", "Came", "More workers on busy cores")
            for title in settings.chosen(PROJECTS):
                paths = files_of(title, settings.rows or ROWS, folder, settings)
                result = in_own_process(measure, title, paths, start, settings.turns or 5)
                came = result.came.with_middle_half(".2f", "x")
                wants_workers = result.wants_workers_when_busy
                promised = f"{result.promised:.2f}x" if result.promised > 1 else ""
                table.row(
                    title, result.action, promised, came, "ADVISED" if wants_workers else "No"
                )
