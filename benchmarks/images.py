"""Images per second from an index file, for this library and its peers.

Every setting of every loader runs in a process of its own, and the rounds alternate between
them, so that a busy machine slows all alike.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.harness import in_own_process, median_rate, repeated
from benchmarks.workloads import BATCH, DESCRIPTIONS, SIZE, WORKERS, Work, plain_digit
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
    images = (image for batch, _ in contender(work, **setting)() for image in as_array(batch))
    pairs = zip(work.rows()[0], images, strict=False)
    return max(float(np.abs(image - plain_digit(path)).max()) for path, image in pairs) * 255


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def compare(work, names, rounds):
    entries = [(name, setting, []) for name in names for setting in CONTENDERS[name][2]]
    for number in range(rounds):
        for name, setting, rates in entries[:: -1 if number % 2 else 1]:
            rates.append(in_own_process(speed, work.name, work.index, name, setting))
            print(f"round {number + 1}: {name} {setting}: {rates[-1]:,.0f}", file=sys.stderr)

    print(f"\n{work.name}: {DESCRIPTIONS[work.name]}")
    print(f"{len(read_index(work.index)):,} rows, batches of {BATCH}, {WORKERS} workers\n")
    print("| Loader | Images/s | Range | Ours is | Pixels | Best setting |\n" + "|---" * 6 + "|")
    ours = None
    for name in names:
        own = (entry for entry in entries if entry[0] == name)
        _, setting, rates = max(own, key=lambda entry: statistics.median(entry[2]))
        rate = statistics.median(rates)
        ours = ours or rate
        pixels = "random"
        if work.name == "digits":
            levels = in_own_process(difference, work.name, work.index, name, setting)
            pixels = f"off by up to {levels:.3g} levels" if levels else "equal"
        print(
            f"| {name} | {rate:,.0f} | {min(rates):,.0f} to {max(rates):,.0f} | {ours / rate:.1f}x "
            f"| {pixels} | {', '.join(f'{key}={value}' for key, value in setting.items())} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a text file with a path and a label on each line")
    parser.add_argument("--workload", choices=DESCRIPTIONS, default="digits")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeat", type=int, help="list the rows this often (photos: 8, else 1)")
    arguments = parser.parse_args()

    names = [name for name, (module, *_) in CONTENDERS.items() if is_installed(module)]
    for name in CONTENDERS.keys() - names:
        print(f"{name} is left out: install the `bench` extra to measure it.")
    repeat = arguments.repeat or (8 if arguments.workload == "photos" else 1)
    with tempfile.TemporaryDirectory() as folder:
        index = repeated(arguments.index, repeat, Path(folder, "index.txt"))
        compare(Work(arguments.workload, index), names, arguments.rounds)


if __name__ == "__main__":
    main()
