"""Reading large index files, against a `line.split()` loop, `np.loadtxt` and a plain list."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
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


def seconds(file, who):
    start = time.perf_counter()
    if who == "loadtxt":
        labels = np.loadtxt(file, np.int64, skiprows=2, usecols=range(1, 41))
    else:
        labels = read_index(file).targets
    return time.perf_counter() - start, int(labels.sum())


def tables(folder):
    """Each is timed in turn with what it is compared to."""
    flags = np.random.default_rng(0).choice([" 1", "-1"], (202_599, 40))
    celeba = [f"{n:06}.jpg {' '.join(row)}" for n, row in enumerate(flags.tolist(), 1)]
    paths = [(f"train/n{n % 1000:08}/n{n % 1000:08}_{n}.JPEG", n % 1000) for n in range(1_300_000)]
    contents = {
        "celeba": ["202599", " ".join(f"Trait_{n}" for n in range(40)), *celeba],
        "plain": [f"{path} {label}" for path, label in paths],
        "quoted": ['"path","label"', *(f'"{path}","{label}"' for path, label in paths)],
        "names": ['"path","label"', *(f'"{path}","kind, {label:03}"' for path, label in paths)],
    }
    for name, lines in contents.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    print("\n| Table | Seconds | Against | Seconds | Ratio |\n|---|---|---|---|---|")
    for title, name, against, other in (
        ("CelebA's layout", "celeba", "`np.loadtxt`", ("celeba", "loadtxt")),
        ("Quoted CSV, integers", "quoted", "A plain list", ("plain", "ours")),
        ("Quoted CSV, class names", "names", "A plain list", ("plain", "ours")),
    ):
        cases = (name, "ours"), other
        runs = [
            [in_own_process(seconds, str(folder / f), who) for f, who in cases] for _ in range(5)
        ]
        assert len({total for run in runs for _, total in run}) == 1
        ours, theirs = (statistics.median(run[at][0] for run in runs) for at in (0, 1))
        print(f"| {title} | {ours:.2f} | {against} | {theirs:.2f} | {ours / theirs:.2f} |")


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
    with tempfile.TemporaryDirectory() as folder:
        tables(Path(folder))


if __name__ == "__main__":
    main()
