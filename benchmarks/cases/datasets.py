"""This library against torch on a user's own Python dataset, with two worker processes.

Each measurement runs in a process of its own. `--digits` and `--photos` each add a row.
"""

import importlib
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Entry, Stopwatch, Table, in_own_process, median_rate, take_turns
from benchmarks.workloads import (
    BATCH,
    SIZE,
    WORKERS,
    Files,
    Ready,
    given_works,
    photo_steps,
    plain_digit,
)

LIBRARIES = ["dataloader", "torch.utils.data"]
WITHOUT_FILES = ["one-sample batches", "ready-made floats", "break", "break, persistent"]


def dataset_for(case, work):
    if case == "digits":
        return Files(work, plain_digit)
    if case == "photos":
        return Files(work, photo_steps(floats=True))
    if case == "ready-made floats":
        return Ready(3200, 3, SIZE, SIZE)
    return Ready(3000, 16)


def speed(library, case, work, prefetch_factor):
    """Samples per second, or `break` cycles per second."""
    dataset = dataset_for(case, work)
    loader = importlib.import_module(library).DataLoader(
        dataset,
        1 if case == "one-sample batches" else BATCH,
        shuffle=True,
        num_workers=WORKERS,
        prefetch_factor=prefetch_factor,
        persistent_workers=case != "break",
    )

    def epoch():
        return sum(len(y) for _, y in loader)

    def breaks():
        watch = Stopwatch()
        done = 0
        while watch.seconds() < 1:
            for _ in loader:
                break
            done += 1
        return done

    job = breaks if case.startswith("break") else epoch
    job()
    return median_rate(job)


def private_growth(library, index):
    """MiB by which a worker's private memory grows in an epoch. The images are not read."""
    from PIL import Image

    from dataloader import ImageListDataset, Preprocess

    class Undecoded(ImageListDataset):
        def load_image(self, path):
            return blank

    def private_memory(samples):
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024

    blank = Image.new("L", (1, 1))
    dataset = Undecoded(index, transform=Preprocess(1))
    loader = importlib.import_module(library).DataLoader(
        dataset, 1000, shuffle=True, num_workers=WORKERS, collate_fn=private_memory
    )
    sizes = list(loader)
    return max(sizes) - min(sizes[:WORKERS])


def best_rates(case, work, turns):
    """Return each library's median with the better of two depths."""
    contenders = {}
    for depth in (2, 4):
        for library in LIBRARIES:
            entry = Entry(library, {"prefetch_factor": depth})
            contenders[entry] = partial(in_own_process, speed, library, case, work, depth)
    rates = take_turns(contenders, turns)
    return {
        library: max(rates[entry].median for entry in rates if entry.loader == library)
        for library in LIBRARIES
    }


def report_memory(rows):
    with tempfile.TemporaryDirectory() as folder:
        index = Path(folder, "large.txt")
        index.write_text("".join(f"train/{i % 1000}/{i}.png {i % 1000}\n" for i in range(rows)))
        grown = in_own_process(private_growth, "dataloader", str(index))
    print(f"\nOver {rows:,} rows a worker's private memory grew by {grown:.1f} MiB.")


def run(settings):
    table = Table("Case, per second", "dataloader", "torch", "Ours is")
    with given_works(settings) as works:
        for case in settings.chosen([*WITHOUT_FILES, *works]):
            rates = best_rates(case, works.get(case), settings.turns or 3)
            ours = rates["dataloader"]
            theirs = rates["torch.utils.data"]
            table.row(case, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x")
    if sys.platform == "linux":
        report_memory(settings.rows or 2_000_000)
