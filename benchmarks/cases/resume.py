"""Resuming late in a long epoch against starting it: seconds until the first batch."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from benchmarks.harness import Stopwatch, Table, in_own_process, take_turns
from benchmarks.workloads import BATCH, WORKERS
from dataloader import DataLoader, DistributedSampler

ORDERS = ("shuffle", "shuffle, seed", "DistributedSampler, seed")


@dataclass(frozen=True)
class Checkpoint:
    state: dict
    next_batch: list[int]


@dataclass(frozen=True)
class FirstBatch:
    seconds: float
    batch: list[int]


def make_loader(size, order, workers):
    """The samples cost nothing, so that only the order's cost shows."""
    samples = range(size)
    torch.manual_seed(0)
    options = {
        "shuffle": {"shuffle": True},
        "shuffle, seed": {"shuffle": True, "seed": 0},
        "DistributedSampler, seed": {"sampler": DistributedSampler(samples, 2, 0), "seed": 0},
    }
    return DataLoader(samples, BATCH, num_workers=workers, **options[order])


def late_checkpoint(size, order):
    """This really takes 90% of the batches."""
    loader = make_loader(size, order, 0)
    with iter(loader) as batches:
        for _ in islice(batches, len(loader) * 9 // 10):
            pass
        state = loader.state_dict()
        return Checkpoint(state=state, next_batch=next(batches).tolist())


def first_batch(size, order, state):
    loader = make_loader(size, order, WORKERS)
    watch = Stopwatch()
    loader.load_state_dict(state)
    with iter(loader) as batches:
        batch = next(batches)
        return FirstBatch(seconds=watch.seconds(), batch=batch.tolist())


def run(settings):
    size = settings.rows or 10_000_000
    table = Table("Order", "Fresh, s", "Resumed, s", "Ratio")
    for order in settings.chosen(ORDERS):
        checkpoint = in_own_process(late_checkpoint, size, order)
        start = partial(in_own_process, first_batch, size, order)
        contenders = {"fresh": partial(start, {}), "resumed": partial(start, checkpoint.state)}
        found = take_turns(contenders, settings.turns or 5)
        assert all(each.batch == checkpoint.next_batch for each in found["resumed"].values)
        fresh = found["fresh"].field("seconds").median
        resumed = found["resumed"].field("seconds").median
        table.row(order, f"{fresh:.3f}", f"{resumed:.3f}", f"{resumed / fresh:.2f}x")
