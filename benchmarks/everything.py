"""Every benchmark of docs/performance.md, one after another, with fewer turns."""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def commands(digits, photos, charts):
    """Each is a module and its arguments."""
    both = ["--digits", digits, "--photos", photos]
    return [
        ["benchmarks.real_recipes", photos, "--turns", "3", "--chart", f"{charts}/recipes.png"],
        ["benchmarks.own_code", *both, "--turns", "3"],
        ["benchmarks.unedited", photos, "--rounds", "1"],
        ["benchmarks", *both, "--chart", f"{charts}/peers.png"],
        ["benchmarks.large_photos", photos, "--photos", "32", "--turns", "3"],
        ["benchmarks.datasets"],
        ["benchmarks.changes"],
        ["benchmarks.against_paddle", digits],
        ["benchmarks.resume"],
        ["benchmarks.operations", photos],
        ["benchmarks.padding"],
        ["benchmarks.pipeline"],
        ["benchmarks.index"],
        ["benchmarks.everyday", photos],
        ["benchmarks.bottlenecks", photos],
        ["benchmarks.storage", "--photos", photos, "--turns", "3"],
        ["benchmarks.shard_costs"],
        ["benchmarks.gil", *both, "--seconds", "8"],
        ["benchmarks.options", photos],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", required=True, help="an index file of small PNG files")
    parser.add_argument("--photos", required=True, help="an index file of JPEG files")
    parser.add_argument("--charts", type=Path, default="build", help="a folder for the charts")
    arguments = parser.parse_args()

    arguments.charts.mkdir(parents=True, exist_ok=True)
    failed = []
    for words in commands(arguments.digits, arguments.photos, arguments.charts):
        print(f"\n## python -m {' '.join(words)}\n", flush=True)
        began = time.perf_counter()
        if subprocess.run([sys.executable, "-m", *words]).returncode:
            failed.append(words[0])
        print(f"\nThat took {time.perf_counter() - began:.0f} seconds.", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
