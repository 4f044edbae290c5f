"""Milliseconds to the first batch on two worker processes, against another checkout.

A process of each checkout takes turns with one of the other, so that both meet the same machine.
The time of a fork differs from process to process, so there are several such pairs.
"""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from benchmarks.harness import ROOT, Figures, Stopwatch, Table, own_process, take_turns


@dataclass(frozen=True)
class Start:
    size: int
    options: dict = field(default_factory=dict)


STARTS = {
    "a small dataset": Start(1000),
    "a small dataset, seed": Start(1000, {"seed": 0}),
    "persistent workers, a later epoch": Start(64, {"persistent_workers": True}),
    "ten million objects": Start(10_000_000),
    "ten million objects, seed": Start(10_000_000, {"seed": 0}),
}


class Row:
    def __init__(self, label):
        self.label = label


class Rows:
    def __init__(self, size):
        import torch
        from torchvision import transforms

        self.rows = [Row(i % 10) for i in range(size)]
        self.image = torch.rand(3, 32, 32)
        self.transform = transforms.Compose(
            [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()]
        )

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.transform(self.image), self.rows[index].label


def serve(start):
    """Answer each line of input with one measurement."""
    from dataloader import DataLoader

    with DataLoader(Rows(start.size), 32, num_workers=2, **start.options) as loader:
        for _ in sys.stdin:
            watch = Stopwatch()
            with iter(loader) as batches:
                next(batches)
                seconds = watch.seconds()
                if loader.persistent_workers:
                    list(batches)
            print(seconds * 1000, flush=True)


def ask(server):
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def time_pair(start, checkouts, turns):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    contenders = {}
    with ExitStack() as servers:
        for name, checkout in checkouts.items():
            child = servers.enter_context(own_process(serve, start, checkout=checkout, **pipes))
            contenders[name] = partial(ask, child.process)
        return take_turns(contenders, turns, warm_up=1)


def run(settings):
    checkouts = {"this": ROOT, "other": settings.other}
    turns = settings.turns or 30
    table = Table("", "This, ms", "Other, ms", "Ratio", "Range of the pairs")
    for title in settings.chosen(STARTS):
        pairs = [time_pair(STARTS[title], checkouts, turns) for _ in range(settings.pairs or 7)]
        ours = Figures([pair["this"].median for pair in pairs])
        theirs = Figures([pair["other"].median for pair in pairs])
        ratios = ours.over(theirs)
        cells = [f"{ours.median:.1f}", f"{theirs.median:.1f}"]
        table.row(title, *cells, f"{ratios.median:.2f}", ratios.range(".2f"))
