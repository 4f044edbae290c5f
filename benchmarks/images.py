"""Images per second from an index file, for this library and its peers.

Every setting of every loader runs in a process of its own, and the rounds alternate between
them, so that a busy machine slows all alike.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS, torch_loader
from benchmarks.harness import in_own_process, median_rate, repeated
from benchmarks.workloads import BATCH, DESCRIPTIONS, REPEATS, SIZE, STD, WORKERS, Work, plain_digit
from dataloader import read_index


def as_array(images):
    return images.as_array() if hasattr(images, "as_array") else np.asarray(images)


def speed(workload, index, name, setting):
    """The median of three epochs, after one that warms up and checks the batches."""
    epoch, seen = CONTENDERS[name][1](Work(workload, index), **setting), 0
    for images, _ in epoch():
        images = as_array(images)
        assert images.shape[1:] == (3, SIZE, SIZE) and images.dtype == np.float32, images.shape
        seen += len(images)
    assert 0 <= seen - len(read_index(index)) < BATCH, seen
    return median_rate(lambda: sum(len(images) for images, _ in epoch()))


def difference(workload, index, name, setting):
    """The largest distance from the plain code over all images, in 8-bit levels."""
    work, contender = Work(workload, index, shuffle=False), CONTENDERS[name][1]
    epoch = contender(work, **setting)
    if "cache" in setting:  # a twin warms the cache, so that this loader's seed is still to come
        list(map(len, contender(work, **setting)()))
    if workload == "digits":
        images = (image for batch, _ in epoch() for image in as_array(batch))
        pairs = zip(work.rows()[0], images, strict=False)
        return max(float(np.abs(image - plain_digit(path)).max()) for path, image in pairs) * 255
    import torch

    def seeded(start):
        torch.manual_seed(0)
        return iter(start())

    theirs = seeded(torch_loader(work, "worker", 2))
    expected = [next(theirs)]  # draws its seed
    pairs = zip(seeded(epoch), chain(expected, theirs), strict=True)
    return max(float((a[0] - b[0]).abs().max()) for a, b in pairs) * 255 * max(STD)


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def median_of(entry):
    return statistics.median(entry[2])


def compare(work, rounds):
    """Prints the table, and returns each loader's rates in its best setting."""
    names = [name for name, (module, *_) in CONTENDERS.items() if is_installed(module)]
    for name in CONTENDERS.keys() - names:
        print(f"{name} is left out: install the `bench` extra to measure it.")
    entries = {name: [(name, setting, []) for setting in CONTENDERS[name][2]] for name in names}
    for number in range(rounds):
        for name, setting, rates in [*chain(*entries.values())][:: -1 if number % 2 else 1]:
            rates.append(in_own_process(speed, work.name, work.index, name, setting))
            print(f"round {number + 1}: {name} {setting}: {rates[-1]:,.0f}", file=sys.stderr)
        # Each loader's two best settings go on.
        entries = {n: sorted(own, key=median_of, reverse=True)[:2] for n, own in entries.items()}

    print(f"\n{work.name}: {DESCRIPTIONS[work.name]}")
    print(f"{len(read_index(work.index)):,} rows, batches of {BATCH}, {WORKERS} workers\n")
    print("| Loader | Images/s | Range | Ours is | Pixels | Best setting |\n" + "|---" * 6 + "|")
    ours = median_of(entries["dataloader"][0])
    for (name, setting, rates), *_ in entries.values():
        rate, pixels = statistics.median(rates), "its own crops"
        if work.name == "digits" or name.startswith("dataloader"):
            levels = in_own_process(difference, work.name, work.index, name, setting)
            pixels = f"off by up to {levels:.3g} levels" if levels else "equal"
        elif name == "torch":
            pixels = "the reference"
        print(
            f"| {name} | {rate:,.0f} | {min(rates):,.0f} to {max(rates):,.0f} | {ours / rate:.2f}x "
            f"| {pixels} | {', '.join(f'{key}={value}' for key, value in setting.items())} |",
            flush=True,
        )
    return {name: own[0][2] for name, own in entries.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a text file with a path and a label on each line")
    parser.add_argument("--workload", choices=DESCRIPTIONS, default="digits")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeat", type=int, help="list the rows this often (photos: 8, else 1)")
    arguments = parser.parse_args()

    repeat = arguments.repeat or REPEATS[arguments.workload]
    with tempfile.TemporaryDirectory() as folder:
        index = repeated(arguments.index, repeat, Path(folder, "index.txt"))
        compare(Work(arguments.workload, index), arguments.rounds)


if __name__ == "__main__":
    main()
