"""Reading a large index file, against a plain `line.split()` loop that fills two lists."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import in_own_process
from dataloader import read_index


def plain(file):
    paths, labels = [], []
    with open(file, encoding="utf-8") as lines:
        for line in lines:
            path, label = line.split()
            paths.append(path)
            labels.append(int(label))
    return paths, labels


def measure(file, who):
    """Seconds, and MiB kept and at the peak."""
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    rows = (plain if who == "plain" else read_index)(file)
    seconds, kept = time.perf_counter() - start, psutil.Process().memory_info().rss
    assert len(rows[0] if who == "plain" else rows) > 0
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return seconds, (kept - before) / 2**20, (peak - before) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "train.txt")
        with file.open("w") as out:
            out.writelines(
                f"./Data/train/{i % 10}/{i % 10}_{i}.png {i % 10}\n" for i in range(rows)
            )
        runs = {"plain": [], "read_index": []}
        for _ in range(3):
            for who, results in runs.items():
                results.append(in_own_process(measure, str(file), who))
    print("| | Seconds | MiB kept | MiB at the peak |\n|---|---|---|---|")
    figures = {who: [*map(statistics.median, zip(*r, strict=True))] for who, r in runs.items()}
    figures["ratio"] = [b / a for a, b in zip(*figures.values(), strict=True)]
    for who, row in figures.items():
        print(f"| {who} | {' | '.join(f'{value:,.2f}' for value in row)} |")


if __name__ == "__main__":
    main()
