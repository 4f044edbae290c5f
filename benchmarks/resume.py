"""Resuming late in a long epoch against starting it: seconds until the first batch."""

import argparse
import statistics
import time
from itertools import islice

import torch

from benchmarks.harness import in_own_process
from benchmarks.workloads import BATCH, WORKERS
from dataloader import DataLoader, DistributedSampler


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


def late_state(size, order):
    """After really taking 90% of the batches, with the batch that follows."""
    loader = make_loader(size, order, 0)
    with iter(loader) as batches:
        for _ in islice(batches, len(loader) * 9 // 10):
            pass
        return loader.state_dict(), next(batches).tolist()


def first_batch(size, order, state):
    loader, start = make_loader(size, order, WORKERS), time.perf_counter()
    loader.load_state_dict(state)
    with iter(loader) as batches:
        batch = next(batches)
        return time.perf_counter() - start, batch.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    size = parser.parse_args().samples
    print("| Order | Fresh, s | Resumed, s | Ratio |\n|---|---|---|---|")
    for order in ("shuffle", "shuffle, seed", "DistributedSampler, seed"):
        (state, expected), turns = in_own_process(late_state, size, order), []
        for _ in range(5):
            fresh, _ = in_own_process(first_batch, size, order, {})
            resumed, batch = in_own_process(first_batch, size, order, state)
            assert batch == expected
            turns.append((fresh, resumed))
        fresh, resumed = map(statistics.median, zip(*turns, strict=True))
        print(f"| {order} | {fresh:.3f} | {resumed:.3f} | {resumed / fresh:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
