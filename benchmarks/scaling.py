"""This library alone: more workers, more rows, a training step, and where the time goes.

Whatever is compared takes turns in short spells, because a shared machine changes its speed
from one second to the next.
"""

import gc
import multiprocessing
import statistics
import time
from itertools import islice
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.contenders import our_loader
from benchmarks.harness import in_own_process, repeated
from benchmarks.workloads import BATCH, WORKERS, Work
from dataloader import read_index

TURNS = 15


def rate(loader, batches=None):
    start = time.perf_counter()
    return sum(len(x) for x, _ in islice(loader, batches)) / (time.perf_counter() - start)


def warm(work, workers=WORKERS):
    loader = our_loader(work, num_workers=workers, persistent_workers=True)
    rate(loader, 16)
    return loader


def _serve_epochs(work, pipe):
    loader = warm(work, workers=1)
    pipe.send(None)
    while pipe.recv():
        pipe.send(rate(loader))


def worker_gain(workload, index):
    """Two workers against one. Two separate programs show what the machine allows."""
    work, (near, far) = Work(workload, index), multiprocessing.Pipe()
    other = multiprocessing.get_context("fork").Process(target=_serve_epochs, args=(work, far))
    other.start()
    one, two = warm(work, 1), warm(work, 2)
    near.recv()
    gains, ceilings = [], []
    for _ in range(TURNS):
        ours, alone = rate(two), rate(one)
        near.send(True)
        gains.append(ours / alone)
        ceilings.append((rate(one) + near.recv()) / alone)
    near.send(False)
    other.join()
    return statistics.median(gains), statistics.median(ceilings)


def longer_time(workload, index, longer):
    """Time per image with the longer index, over that with the shorter."""
    short, long = warm(Work(workload, index)), warm(Work(workload, longer))
    batches = len(short) - 1
    return statistics.median(rate(short, batches) / rate(long, batches) for _ in range(TURNS // 2))


def memory(workload, index):
    """Private bytes after one epoch, and at most those of the index."""
    loader = warm(Work(workload, index))
    rate(loader)
    loader.close()  # how many of its few batch buffers it has needed depends on timing
    gc.collect()
    paths = loader.dataset.paths
    return psutil.Process().memory_full_info().uss, sum(len(p.encode()) + 20 for p in paths)


def waiting(workload, index):
    """The share of time in `next` after the first batch, by the loop's own clock."""
    loader, shares = warm(Work(workload, index)), []
    for _ in range(TURNS // 2):
        step, batches, waited = 1.25 * BATCH / rate(loader), iter(loader), 0.0
        batch, start = next(batches), time.perf_counter()
        while batch is not None:
            time.sleep(step)
            asked = time.perf_counter()
            batch = next(batches, None)
            waited += time.perf_counter() - asked
        shares.append(waited / (time.perf_counter() - start))
    return statistics.median(shares), min(shares), max(shares)


def _pillow_rate(paths):
    start = time.perf_counter()
    for path in paths:
        with Image.open(path) as image:
            image.load()
    return len(paths) / (time.perf_counter() - start)


def floor(workload, index):
    """Microseconds of a worker for one image: each stage, all, and Pillow's decoding alone."""
    paths, turns = list(read_index(index).paths), []
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        loader = warm(Work(workload, index))
        for _ in range(3):
            pillow = sum(pool.map(_pillow_rate, [paths[i::WORKERS] for i in range(WORKERS)]))
            total = rate(loader)
            turns.append(
                {**loader.stats().stages, "all": WORKERS / total, "Pillow": WORKERS / pillow}
            )
    return {name: statistics.median(turn[name] for turn in turns) * 1e6 for name in turns[0]}


def report(work):
    place = work.name, work.index
    longer = work.name, repeated(work.index, 10, Path(work.index).with_suffix(".longer"))
    gain, ceiling = in_own_process(worker_gain, *place)
    print(f"\n{work.name}: two workers give {gain:.2f}x one; two programs give {ceiling:.2f}x")
    (small, small_index), (large, large_index) = (
        in_own_process(memory, *p) for p in (place, longer)
    )
    print(
        f"ten times the rows: {in_own_process(longer_time, *place, longer[1]):.2f}x the time per "
        f"image; memory grows by {(large - small) / 2**20:.1f} MiB, of {small / 2**20:.0f}, and "
        f"the index by {(large_index - small_index) / 2**20:.1f} MiB"
    )
    median, low, high = in_own_process(waiting, *place)
    print(f"with a step of 1.25x, the loop waits {median:.1%} ({low:.1%} to {high:.1%})")
    stages = in_own_process(floor, *place)
    print(
        "us per image:", ", ".join(f"{name} {us:,.0f}" for name, us in stages.items()), flush=True
    )
