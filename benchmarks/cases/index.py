"""Reading large index files, against a `line.split()` loop, `np.loadtxt` and a plain list."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Stopwatch, Table, in_own_process, take_turns
from dataloader import read_index


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib_kept: float
    mib_at_peak: float


def plain(file):
    paths = []
    labels = []
    with open(file, encoding="utf-8") as lines:
        for line in lines:
            path, label = line.split()
            paths.append(path)
            labels.append(int(label))
    return paths, labels


def cost_of(file, who):
    read = plain if who == "plain" else read_index
    before = psutil.Process().memory_info().rss
    watch = Stopwatch()
    rows = read(file)
    seconds = watch.seconds()
    kept = psutil.Process().memory_info().rss
    assert len(rows[0] if who == "plain" else rows) > 0
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return Cost(seconds, mib_kept=(kept - before) / 2**20, mib_at_peak=(peak - before) / 2**20)


def report_list(folder, rows, turns):
    file = folder / "train.txt"
    with file.open("w") as out:
        out.writelines(f"./Data/train/{i % 10}/{i % 10}_{i}.png {i % 10}\n" for i in range(rows))
    names = ("plain", "read_index")
    contenders = {who: partial(in_own_process, cost_of, str(file), who) for who in names}
    costs = take_turns(contenders, turns)
    file.unlink()
    fields = ("seconds", "mib_kept", "mib_at_peak")
    medians = {who: np.array([costs[who].field(name).median for name in fields]) for who in names}
    medians["ratio"] = medians["read_index"] / medians["plain"]
    table = Table("", "Seconds", "MiB kept", "MiB at the peak")
    for who, row in medians.items():
        table.row(who, *(f"{value:,.2f}" for value in row))


@dataclass(frozen=True)
class Reading:
    seconds: float
    sum_of_labels: int


def read_labels(file, who):
    watch = Stopwatch()
    if who == "loadtxt":
        labels = np.loadtxt(file, np.int64, skiprows=2, usecols=range(1, 41))
    else:
        labels = read_index(file).targets
    return Reading(seconds=watch.seconds(), sum_of_labels=int(labels.sum()))


@dataclass(frozen=True)
class Comparison:
    file: str
    against: str = "A plain list"
    other_file: str = "plain"
    other_reader: str = "ours"


COMPARISONS = {
    "CelebA's layout": Comparison(
        "celeba", against="`np.loadtxt`", other_file="celeba", other_reader="loadtxt"
    ),
    "Quoted CSV, integers": Comparison("quoted"),
    "Quoted CSV, class names": Comparison("names"),
}


def write_tables(folder):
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


def report_tables(folder, turns):
    write_tables(folder)
    read = partial(in_own_process, read_labels)
    table = Table("Table", "Seconds", "Against", "Seconds", "Ratio")
    for title, comparison in COMPARISONS.items():
        contenders = {
            "ours": partial(read, str(folder / comparison.file), "ours"),
            "other": partial(read, str(folder / comparison.other_file), comparison.other_reader),
        }
        readings = take_turns(contenders, turns)
        sums = {each.sum_of_labels for figures in readings.values() for each in figures.values}
        assert len(sums) == 1
        ours = readings["ours"].field("seconds").median
        theirs = readings["other"].field("seconds").median
        table.row(title, f"{ours:.2f}", comparison.against, f"{theirs:.2f}", f"{ours / theirs:.2f}")


def run(settings):
    with tempfile.TemporaryDirectory() as folder:
        report_list(Path(folder), settings.rows or 10_000_000, settings.turns or 3)
        report_tables(Path(folder), settings.turns or 5)
