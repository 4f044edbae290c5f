"""This library alone: more workers, more rows, a training step, and where the time goes."""

import gc
import multiprocessing
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.harness import Stopwatch, in_own_process, rate, take_turns
from benchmarks.workloads import BATCH, WORKERS, count_images, given_works, our_loader, repeated


def speed(loader, batches=None):
    return rate(lambda: count_images(islice(loader, batches)))


def warm(work, workers=WORKERS):
    loader = our_loader(work, num_workers=workers, persistent_workers=True)
    speed(loader, 16)
    return loader


def _serve_epochs(work, pipe):
    loader = warm(work, workers=1)
    pipe.send(None)
    while pipe.recv():
        pipe.send(speed(loader))


def worker_rates(work, turns):
    """Two workers against one. Two separate programs show what the machine allows."""
    near, far = multiprocessing.Pipe()
    other = multiprocessing.get_context("fork").Process(target=_serve_epochs, args=(work, far))
    other.start()
    one = warm(work, 1)
    two = warm(work, 2)
    near.recv()

    def two_programs():
        near.send(True)
        return speed(one) + near.recv()

    contenders = {"two": partial(speed, two), "one": partial(speed, one), "programs": two_programs}
    rates = take_turns(contenders, turns)
    near.send(False)
    other.join()
    return rates


def longer_time(work, longer, turns):
    """Time per image with the longer index, over that with the shorter."""
    short = warm(work)
    long = warm(longer)
    batches = len(short) - 1
    contenders = {"short": partial(speed, short, batches), "long": partial(speed, long, batches)}
    rates = take_turns(contenders, turns)
    return rates["short"].over(rates["long"]).median


@dataclass(frozen=True)
class Memory:
    private_mib: float
    most_index_mib: float


def memory_after_an_epoch(work):
    loader = warm(work)
    speed(loader)
    loader.close()  # How many of its few batch buffers it has needed depends on timing.
    gc.collect()
    private = psutil.Process().memory_full_info().uss
    index = sum(len(path.encode()) + 20 for path in loader.dataset.paths)
    return Memory(private_mib=private / 2**20, most_index_mib=index / 2**20)


def waiting_share(loader):
    """The share of time in `next` after the first batch, by the loop's own clock."""
    step = 1.25 * BATCH / speed(loader)
    batches = iter(loader)
    waited = 0.0
    batch = next(batches)
    watch = Stopwatch()
    while batch is not None:
        time.sleep(step)
        asking = Stopwatch()
        batch = next(batches, None)
        waited += asking.seconds()
    return waited / watch.seconds()


def waiting(work, turns):
    return take_turns({"loop": partial(waiting_share, warm(work))}, turns)["loop"]


def _decode_with_pillow(paths):
    for path in paths:
        with Image.open(path) as image:
            image.load()
    return len(paths)


def _pillow_rate(paths):
    return rate(partial(_decode_with_pillow, paths))


def floor(work):
    """Microseconds of a worker for one image: each stage, all, and Pillow's decoding alone."""
    paths = work.rows().paths
    shares = [paths[worker::WORKERS] for worker in range(WORKERS)]
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        loader = warm(work)

        def ours():
            total = speed(loader)
            return {**loader.stats().stages, "all": WORKERS / total}

        def pillow():
            return {"Pillow": WORKERS / sum(pool.map(_pillow_rate, shares))}

        found = take_turns({"ours": ours, "Pillow": pillow}, 3)
    return {
        name: statistics.median(turn[name] for turn in figures.values) * 1e6
        for figures in found.values()
        for name in figures.values[0]
    }


def report(work, turns):
    fewer_turns = max(turns // 2, 1)
    rates = in_own_process(worker_rates, work, turns)
    gain = rates["two"].over(rates["one"]).median
    ceiling = rates["programs"].over(rates["one"]).median
    print(f"\n{work.name}: two workers give {gain:.2f}x one; two programs give {ceiling:.2f}x")

    longer = replace(work, index=repeated(work.index, 10, Path(work.index).with_suffix(".longer")))
    small = in_own_process(memory_after_an_epoch, work)
    large = in_own_process(memory_after_an_epoch, longer)
    slowing = in_own_process(longer_time, work, longer, fewer_turns)
    print(
        f"ten times the rows: {slowing:.2f}x the time per image; memory grows by "
        f"{large.private_mib - small.private_mib:.1f} MiB, of {small.private_mib:.0f}, and the "
        f"index by {large.most_index_mib - small.most_index_mib:.1f} MiB"
    )

    shares = in_own_process(waiting, work, fewer_turns)
    print(f"with a step of 1.25x, the loop waits {shares.median:.1%} ({shares.range('.1%')})")

    stages = in_own_process(floor, work)
    listed = ", ".join(f"{name} {microseconds:,.0f}" for name, microseconds in stages.items())
    print(f"us per image: {listed}", flush=True)


def run(settings):
    with given_works(settings) as works:
        for work in works.values():
            report(work, settings.turns or 15)
