"""How much of the GIL a worker thread takes, and what that costs a loop that is busy in Python.

py-spy samples the worker from outside, and so needs the right to trace a process.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.contenders import our_loader
from benchmarks.harness import in_own_process, repeated
from benchmarks.recipes import reference_v2
from benchmarks.workloads import BATCH, MEAN, REPEATS, SIZE, STD, Work
from dataloader import Preprocess

TURNS = 31
STEPS = (0.02, 0.06)  # These are seconds. A GPU that takes 3,200 images a second needs the first.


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
    for _ in range(2):
        start = time.perf_counter()
        rate = sum(len(x) for x, _ in loader) / (time.perf_counter() - start)
    pipe.send(rate)
    for _ in loader.cycle():
        pass


def _worker_samples(pid, seconds, *flags):
    with tempfile.NamedTemporaryFile("r") as out:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(pid), *flags]
        command += ["--threads", "--format=raw", "--rate=500", f"--duration={seconds}"]
        subprocess.run([*command, "--output", out.name], check=True, capture_output=True)
        return sum(int(line.split()[-1]) for line in out if "dataloader-worker" in line)


def gil_share(work, options, seconds):
    """One worker's images per second, and the share of its running time with the GIL held."""
    near, far = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=_load_for_ever, args=(work, options, far)
    )
    child.start()
    far.close()
    try:
        rate = near.recv()
        holding = _worker_samples(child.pid, seconds, "--gil", "--idle")
        return rate, holding / _worker_samples(child.pid, seconds, "--idle")
    finally:
        child.kill()
        child.join()


def _step(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


def busy_loop(workload, index, step):
    """A loop's speed with one worker beside it, over its speed alone, in each turn."""
    loader = our_loader(Work(workload, index), num_workers=1, persistent_workers=True)
    list(map(len, loader))
    start = time.perf_counter()
    _step(10**6)
    count, steps = int(10**6 * step / (time.perf_counter() - start)), round(0.4 / step)

    def seconds(batches):
        start = time.perf_counter()
        for _ in islice(batches, steps):
            _step(count)
        return time.perf_counter() - start

    batches, ratios = loader.cycle(), []
    for _ in range(TURNS):
        time.sleep(0.2)  # The worker fills its queue, and is then idle.
        alone = seconds(range(steps))
        for _ in islice(batches, 2):  # Now it is as busy as it will stay.
            _step(count)
        ratios.append(alone / seconds(batches))
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in REPEATS:
        parser.add_argument(f"--{name}", metavar="INDEX", required=True)
    parser.add_argument("--seconds", type=int, default=20, help="to sample each row for")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        works = [
            Work(name, repeated(getattr(arguments, name), times, Path(folder, name)))
            for name, times in REPEATS.items()
        ]
        print("| One worker | Images/s | GIL held | Saturates at | Images/s there |")
        print("|---" * 5 + "|")
        for work in works:
            for title, options in variants(work.name).items():
                rate, share = gil_share(work, options, arguments.seconds)
                limit = f"{1 / share:.0f} workers | {rate / share:,.0f}"
                print(f"| {title} | {rate:,.0f} | {share:.1%} | {limit} |", flush=True)
        print(f"\n| A step in Python, for {BATCH} images | Speed, against alone | Middle half |")
        print("|---" * 3 + "|")
        for work, step in (works[0], STEPS[0]), (works[0], STEPS[1]), (works[1], STEPS[1]):
            ratios = in_own_process(busy_loop, work.name, work.index, step)
            low, median, high = statistics.quantiles(ratios)
            print(f"| {work.name}, {step * 1000:.0f} ms | {median:.1%} | {low:.1%} to {high:.1%} |")


if __name__ == "__main__":
    main()
