"""What the timing of steps for `stats()` costs, against the same loader with the timing off.

A timed sample is slowed by each call that it makes, and a worker times some samples early on. So
the worst case is a transform of many small calls, in loops of a few batches, as in validation.
Two untimed loaders show how far equal ones differ. Only `timing_off` uses a private name.
"""

from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from unittest import mock

import torch
from torchvision.transforms import v2

from benchmarks.cases.bottlenecks import Photos, recipe
from benchmarks.harness import (
    ROOT,
    Table,
    ThreadStopwatch,
    epoch_seconds,
    in_own_process,
    rotated,
    take_turns,
)
from benchmarks.workloads import WORKERS, listing
from dataloader import DataLoader

BATCH = 4
WORDS = 2000
IS_TIMED = {"on": True, "off": False, "off again": False}


def timing_off():
    """Return a context in which this process times no steps. `--other` runs this too."""
    return mock.patch("dataloader.workers.timing.StepTimer.if_due", lambda timer, load: load)


@dataclass(frozen=True)
class Loops:
    count: int
    batches: int


LOOPS = {
    "40 loops of 4 batches": Loops(count=40, batches=4),
    "10 loops of 16 batches": Loops(count=10, batches=16),
    "One loop of 400 batches": Loops(count=1, batches=400),
}


class Tokenize:
    def __call__(self, words):
        return torch.tensor([self.number_of(word) for word in words])

    def number_of(self, word):
        return sum(map(ord, word.strip().lower())) % 1000


class Texts:
    def __init__(self, size):
        self.size = size
        self.words = [f"Word{number}" for number in range(WORDS)]
        self.transform = Tokenize()

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        return self.transform(self.words), row


_for_life = ExitStack()


def start_worker(is_timed, worker):
    if not is_timed:
        _for_life.enter_context(timing_off())


def loops_seconds(loader, count):
    return sum(epoch_seconds(loader) for _ in range(count))


def time_loops(loops, turns):
    """Return the seconds of each loader, whose workers live through all turns."""
    torch.set_num_threads(1)
    dataset = Texts(loops.batches * BATCH)
    options = {"num_workers": WORKERS, "persistent_workers": True, "backend": "process"}
    loaders = {
        name: DataLoader(dataset, BATCH, worker_init_fn=partial(start_worker, is_timed), **options)
        for name, is_timed in IS_TIMED.items()
    }
    contenders = {name: partial(loops_seconds, loaders[name], loops.count) for name in loaders}
    seconds = take_turns(contenders, turns, warm_up=1, order=rotated)
    assert not loaders["off"].stats().steps, "`timing_off` has left the timing on"
    return seconds


def report_loops(settings, checkouts):
    table = Table("Persistent workers", "Checkout", "Off, ms a loop", "On is", "Off again is")
    for title in settings.chosen(LOOPS):
        loops = LOOPS[title]
        for name, checkout in checkouts.items():
            seconds = in_own_process(time_loops, loops, settings.turns or 9, checkout=checkout)
            off = seconds["off"]
            table.row(
                title,
                name,
                f"{off.median / loops.count * 1000:,.1f}",
                seconds["on"].over(off).with_middle_half(".3f", "x"),
                seconds["off again"].over(off).with_middle_half(".3f", "x"),
            )


@dataclass(frozen=True)
class Stream:
    dataset: object
    batch_size: int
    batches: int


def streams(photos):
    found = {}
    if photos:
        paths = listing(photos).paths
        found["Photos, v1"] = Stream(Photos(paths, recipe()), batch_size=4, batches=900)
        found["Photos, v2"] = Stream(Photos(paths, recipe(home=v2)), batch_size=4, batches=900)
    found["Rows of a tensor"] = Stream(torch.zeros(10_000, 16), batch_size=64, batches=6000)
    return found


def batch_cpu_seconds(batches, is_timed):
    with nullcontext() if is_timed else timing_off():
        watch = ThreadStopwatch()
        next(batches)
        return watch.seconds()


def time_stream(title, photos):
    """Return the CPU seconds of each loader. They have no workers, and make the same batches."""
    torch.set_num_threads(1)
    stream = streams(photos)[title]
    contenders = {}
    for name, is_timed in IS_TIMED.items():
        loader = DataLoader(stream.dataset, stream.batch_size, shuffle=True, seed=0)
        contenders[name] = partial(batch_cpu_seconds, loader.cycle(), is_timed)
    seconds = take_turns(contenders, stream.batches, warm_up=3, order=rotated)
    # Few batches are timed, so a median would miss them.
    return {name: sum(figures.values) for name, figures in seconds.items()}


def report_streams(settings, checkouts):
    table = Table("No workers", "Checkout", "Timing adds", "Two untimed loaders differ by")
    for title in settings.chosen(streams(settings.photos)):
        for name, checkout in checkouts.items():
            spent = in_own_process(time_stream, title, settings.photos, checkout=checkout)
            added = spent["on"] / spent["off"] - 1
            noise = spent["off again"] / spent["off"] - 1
            table.row(title, name, f"{added:+.2%}", f"{noise:+.2%}")


def run(settings):
    checkouts = {"This": ROOT}
    if settings.other:
        checkouts["Other"] = settings.other
    report_loops(settings, checkouts)
    report_streams(settings, checkouts)
