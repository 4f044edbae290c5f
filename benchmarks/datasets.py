"""This library against torch on a user's own Python dataset, with two worker processes.

Each measurement runs in a process of its own, in alternating rounds.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import Files, photo_steps
from benchmarks.harness import in_own_process, median_rate, repeated
from benchmarks.workloads import BATCH, SIZE, WORKERS, Work, plain_digit

LIBRARIES = ["dataloader", "torch.utils.data"]


class Ready:
    """Samples that cost nothing to make, so that the loader's own cost shows."""

    def __init__(self, size, *shape):
        import torch

        self.size, self.samples = size, torch.rand(16, *shape)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.samples[index % 16], index


def dataset_for(case, index):
    if case == "digits":
        return Files(Work(case, index), plain_digit), BATCH
    if case == "photos":
        return Files(Work(case, index), photo_steps(floats=True)), BATCH
    if case == "ready-made floats":
        return Ready(3200, 3, SIZE, SIZE), BATCH
    return Ready(3000, 16), 1 if case == "one-sample batches" else BATCH


def rate(library, case, index, prefetch_factor):
    """Samples per second, or `break` cycles per second."""
    dataset, batch_size = dataset_for(case, index)
    loader = importlib.import_module(library).DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=WORKERS,
        prefetch_factor=prefetch_factor,
        persistent_workers=case != "break",
    )

    def epoch():
        return sum(len(y) for _, y in loader)

    def breaks():
        end, done = time.perf_counter() + 1, 0
        while time.perf_counter() < end:
            for _ in loader:
                break
            done += 1
        return done

    work = breaks if case.startswith("break") else epoch
    work()
    return median_rate(work)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", help="an index file for the digits workload")
    parser.add_argument("--photos", help="an index file for the photos workload, listed 8 times")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        cases = dict.fromkeys(
            ["one-sample batches", "ready-made floats", "break", "break, persistent"]
        )
        for case, times in (("digits", 1), ("photos", 8)):
            if index := getattr(arguments, case):
                cases[case] = repeated(index, times, Path(folder, f"{case}.txt"))
        print("| Case, per second | dataloader | torch | Ours is |\n|---|---|---|---|")
        for case, index in cases.items():
            rates = {(library, depth): [] for depth in (2, 4) for library in LIBRARIES}
            for number in range(arguments.rounds):
                for library, depth in list(rates)[:: -1 if number % 2 else 1]:
                    rates[library, depth].append(in_own_process(rate, library, case, index, depth))
            ours, theirs = (
                max(statistics.median(rates[library, depth]) for depth in (2, 4))
                for library in LIBRARIES
            )
            print(f"| {case} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x |", flush=True)

        if sys.platform == "linux":
            index = Path(folder, "large.txt")
            index.write_text(
                "".join(f"train/{i % 1000}/{i}.png {i % 1000}\n" for i in range(2_000_000))
            )
            grown = in_own_process(private_growth, LIBRARIES[0], str(index))
            print(f"\nOver 2 million rows a worker's private memory grew by {grown:.1f} MiB.")


if __name__ == "__main__":
    main()
