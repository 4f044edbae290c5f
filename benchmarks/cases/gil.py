"""How much of the GIL a worker thread takes, and what that costs a loop that is busy in Python.

py-spy samples the worker from outside, and so needs the right to trace a process.
"""

import math
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    Stopwatch,
    Table,
    ThreadStopwatch,
    in_own_process,
    rate,
    take_turns,
    timed,
)
from benchmarks.recipes import reference_v2
from benchmarks.workloads import MEAN, SIZE, STD, count_images, given_works, our_loader
from dataloader import Preprocess

# These are the seconds of a step. A GPU that takes 3,200 images a second needs the shortest.
STEPS = {"digits": (0.02, 0.08), "photos": (0.08,)}


def variants(workload):
    """The workload as it is, and then the same files loaded in other ways."""
    if workload == "digits":
        return {"digits": {}}
    augment = Preprocess(SIZE, crop="random_resized", flip=0.5, mean=MEAN, std=STD)
    return {
        "photos": {},
        "photos, with `seed`": {"seed": 0},
        "photos, from the cache": {"cache": "memory"},
        "photos, with a random `Preprocess`": {"transform": augment},
        "photos, with `reference-v2`": {"transform": reference_v2()},
    }


def _load_for_ever(work, options, pipe):
    loader = our_loader(work, num_workers=1, persistent_workers=True, **options)
    count_images(loader)
    pipe.send(rate(partial(count_images, loader)))
    for _ in loader.cycle():
        pass


def _worker_samples(pid, seconds, *flags):
    """Pausing the worker would distort it. A sample that fails, as its stack changes, counts."""
    with tempfile.NamedTemporaryFile("r") as out:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(pid), *flags]
        command += ["--nonblocking", "--idle", "--threads", "--format=raw", "--rate=1000"]
        command += [f"--duration={math.ceil(seconds)}", "--output", out.name]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        failed = int(re.search(r"Errors: (\d+)", report)[1])
        return failed + sum(int(line.split()[-1]) for line in out if "dataloader-worker" in line)


@dataclass(frozen=True)
class Worker:
    images_per_second: float
    gil_share: float


def watch_worker(work, options, seconds):
    """The share is that of the worker's running time in which it holds the GIL."""
    near, far = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=_load_for_ever, args=(work, options, far)
    )
    child.start()
    far.close()
    try:
        speed = near.recv()
        holding = _worker_samples(child.pid, seconds, "--gil")
        running = _worker_samples(child.pid, seconds)
        return Worker(images_per_second=speed, gil_share=holding / running)
    finally:
        child.kill()
        child.join()


def _step(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


def _load_on_demand(work, pipe):
    for _ in our_loader(work, num_workers=1).cycle():
        pipe.recv()


@dataclass(frozen=True)
class Spell:
    seconds: float
    seconds_in_steps: float


def busy_loop(work, step, turns):
    """Time a loop alone, with one worker beside it, and with that worker in another process.

    The last is needed because a busy core can slow another, whatever it runs.
    """
    near, far = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    fork.Process(target=_load_on_demand, args=(work, far), daemon=True).start()
    count = int(10**6 * step / timed(_step, 10**6))
    steps = round(0.25 / step)

    def spell(take):
        time.sleep(0.15)  # The workers fill their queues, and are then idle.
        for _ in range(2):  # Now they are as busy as they will stay.
            take()
            _step(count)
        running = 0.0
        watch = Stopwatch()
        for _ in range(steps):
            take()
            in_step = ThreadStopwatch()
            _step(count)
            running += in_step.seconds()
        return Spell(seconds=watch.seconds(), seconds_in_steps=running)

    with our_loader(work, num_workers=1).cycle() as batches:
        contenders = {
            "alone": partial(spell, lambda: None),
            "ours": partial(spell, batches.__next__),
            "apart": partial(spell, lambda: near.send(None)),
        }
        return take_turns(contenders, turns)


def report_shares(works, seconds):
    table = Table("One worker", "Images/s", "GIL held", "Saturates at", "Images/s there")
    for work in works:
        for title, options in variants(work.name).items():
            worker = watch_worker(work, options, seconds)
            table.row(
                title,
                f"{worker.images_per_second:,.0f}",
                f"{worker.gil_share:.1%}",
                f"{1 / worker.gil_share:.0f} workers",
                f"{worker.images_per_second / worker.gil_share:,.0f}",
            )


def report_busy_loops(works, turns):
    table = Table("Step in Python", "Against alone", "Against another process", "Time in steps")
    for work in works:
        for step in STEPS[work.name]:
            spells = in_own_process(busy_loop, work, step, turns)
            ours = spells["ours"].field("seconds")
            shares = [
                spells["alone"].field("seconds").over(ours),
                spells["apart"].field("seconds").over(ours),
                spells["ours"].field("seconds_in_steps").over(ours),
            ]
            cells = [share.with_middle_half(".1%") for share in shares]
            table.row(f"{work.name}, {step * 1000:.0f} ms", *cells)


def run(settings):
    with given_works(settings) as works:
        report_shares(works.values(), settings.seconds or 20)
        report_busy_loops(works.values(), settings.turns or 61)
