"""This checkout against another one of this library, to see what a change costs.

Build the other's C code first. Each measurement runs in its own process, in alternating rounds.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import datasets, images
from benchmarks.harness import in_own_process, repeated
from benchmarks.workloads import REPEATS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the folder of the other checkout")
    parser.add_argument("--digits", required=True, help="an index file for the digits workload")
    parser.add_argument("--photos", required=True, help="an index file for the photos workload")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        cases = {"one-sample batches": (datasets.rate, "dataloader", "one-sample batches", None, 4)}
        for name, times in REPEATS.items():
            index = repeated(getattr(arguments, name), times, Path(folder, f"{name}.txt"))
            cases[name] = (images.speed, name, index, "dataloader", {})
        print("| Samples/s | This | Range | Other | Range | This is |\n" + "|---" * 6 + "|")
        for name, call in cases.items():
            rates = {Path(__file__).parent.parent: [], arguments.other: []}
            for number in range(arguments.rounds):
                for checkout in list(rates)[:: -1 if number % 2 else 1]:
                    rates[checkout].append(in_own_process(*call, cwd=checkout))
            ours, theirs = map(statistics.median, rates.values())
            cells = [
                f"{statistics.median(each):,.0f} | {min(each):,.0f} to {max(each):,.0f}"
                for each in rates.values()
            ]
            print(f"| {name} | {' | '.join(cells)} | {ours / theirs:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
