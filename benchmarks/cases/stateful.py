"""torchdata's `StatefulDataLoader` under `dataloader run`, against itself without the command.

The two run in processes of their own, which take turns. Their batches and states must be equal.
"""

import hashlib
import os
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.cases.projects import ROWS, files_of
from benchmarks.equality import verdict
from benchmarks.harness import EPOCHS, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.workloads import WORKERS

SETTINGS = {
    "Two persistent workers": {"num_workers": WORKERS, "persistent_workers": True},
    "Two new workers in each epoch": {"num_workers": WORKERS},
    "No workers": {},
}


@dataclass(frozen=True)
class Run:
    digest: str
    seconds: float


def measure(paths, options, is_ours, cache=""):
    import torch

    from dataloader.core.digests import digest
    from dataloader.core.options import RUN_CACHE

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if is_ours:  # This is what `dataloader run` does to a process.
        from dataloader.torch.takeover import take_over

        os.environ[RUN_CACHE] = cache
        take_over()
    from torchdata.stateful_dataloader import StatefulDataLoader

    from benchmarks.projects import PROJECTS

    project = PROJECTS["cropped"]
    dataset = project.make(paths, list(range(len(paths))))
    torch.manual_seed(0)
    loader = StatefulDataLoader(dataset, project.batch_size, True, **options)
    marks = [digest([batch, loader.state_dict()]) for _ in range(2) for batch in loader]
    assert None not in marks
    seconds = median(epoch_seconds(loader) for _ in range(EPOCHS))
    return Run(hashlib.sha256(repr(marks).encode()).hexdigest(), seconds)


def run(settings):
    table = Table("cropped", "Under the command", "With --cache", "Batches and states")
    with tempfile.TemporaryDirectory() as folder:
        paths = files_of("cropped", settings.rows or ROWS, folder, settings)
        for title in settings.chosen(SETTINGS):
            apart = partial(in_own_process, measure, paths, SETTINGS[title])
            contenders = {
                "ours": partial(apart, True),
                "alone": partial(apart, False),
                "cached": partial(apart, True, "memory"),
            }
            found = take_turns(contenders, settings.turns or 5)
            alone = found["alone"].field("seconds")
            ratios = [alone.over(found[name].field("seconds")) for name in ("ours", "cached")]
            digests = {each.digest for runs in found.values() for each in runs.values}
            cells = [each.with_middle_half(".2f", "x") for each in ratios]
            table.row(title, *cells, verdict(len(digests) == 1))
