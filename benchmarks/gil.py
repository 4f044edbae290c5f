"""How much of the GIL a worker thread takes, and what that costs a loop that is busy in Python.

py-spy samples the worker from outside, and so needs the right to trace a process.
"""

import argparse
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import our_loader
from benchmarks.harness import in_own_process, repeated
from benchmarks.recipes import reference_v2
from benchmarks.workloads import MEAN, REPEATS, SIZE, STD, Work
from dataloader import Preprocess

TURNS = 61
STEPS = (0.02, 0.08)  # These are seconds. A GPU that takes 3,200 images a second needs the first.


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
    """Pausing the worker would distort it. A sample that fails, as its stack changes, counts."""
    with tempfile.NamedTemporaryFile("r") as out:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(pid), *flags]
        command += ["--nonblocking", "--idle", "--threads", "--format=raw", "--rate=1000"]
        command += [f"--duration={seconds}", "--output", out.name]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        failed = int(re.search(r"Errors: (\d+)", report)[1])
        return failed + sum(int(line.split()[-1]) for line in out if "dataloader-worker" in line)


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
        holding = _worker_samples(child.pid, seconds, "--gil")
        return rate, holding / _worker_samples(child.pid, seconds)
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


def busy_loop(workload, index, step):
    """For each turn, a loop's speed with one worker beside it, over its speed alone.

    A busy core can slow another, whatever it runs. So the second figure is against the loop with
    that worker in another process, and the third is the share of the time in which the loop ran.
    """
    work, (near, far) = Work(workload, index), multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    fork.Process(target=_load_on_demand, args=(work, far), daemon=True).start()
    start = time.perf_counter()
    _step(10**6)
    count, steps = int(10**6 * step / (time.perf_counter() - start)), round(0.25 / step)

    def seconds(take):
        time.sleep(0.15)  # The workers fill their queues, and are then idle.
        for _ in range(2):  # Now they are as busy as they will stay.
            take(), _step(count)
        start, running = time.perf_counter(), 0.0
        for _ in range(steps):
            take()
            before = time.thread_time()
            _step(count)
            running += time.thread_time() - before
        return time.perf_counter() - start, running

    turns = []
    with our_loader(work, num_workers=1).cycle() as batches:
        for _ in range(TURNS):
            alone, _ = seconds(lambda: None)
            ours, running = seconds(batches.__next__)
            apart, _ = seconds(lambda: near.send(None))
            turns.append((alone / ours, apart / ours, running / ours))
    return turns


def _middle(shares):
    low, median, high = statistics.quantiles(shares)
    return f"{median:.1%} ({low:.1%} to {high:.1%})"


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
        print("\n| Step in Python | Against alone | Against another process | Time in steps |")
        print("|---" * 4 + "|")
        for work, step in (works[0], STEPS[0]), (works[0], STEPS[1]), (works[1], STEPS[1]):
            turns = in_own_process(busy_loop, work.name, work.index, step)
            figures = " | ".join(map(_middle, zip(*turns, strict=True)))
            print(f"| {work.name}, {step * 1000:.0f} ms | {figures} |", flush=True)


if __name__ == "__main__":
    main()
