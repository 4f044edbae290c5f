"""Loading, a teacher and a training step that take equally long, in series and overlapped.

Each stage sleeps, which releases the GIL as a read or a GPU does and needs no third core.
"""

import argparse
import time

from benchmarks.harness import median_rate
from dataloader import DataLoader

BATCHES = 100


class Slow:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        return self.stage(index)

    def stage(self, batch):
        time.sleep(self.seconds)
        return batch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--milliseconds", type=float, default=10, help="of each stage")
    slow = Slow(parser.parse_args().milliseconds / 1000)

    def rate(**options):
        teacher = (lambda batch: batch) if "batch_transform" in options else slow.stage
        loader = DataLoader(slow, **options)
        return median_rate(lambda: len([slow.stage(teacher(batch)) for batch in loader]))

    serial = rate()
    print("| Setting | Batches/s | Times serial |\n|---|---|---|")
    for name, speed in {
        "Serial": serial,
        "One worker, teacher in the loop": rate(num_workers=1),
        "One process, batch_transform": rate(num_workers=1, batch_transform=slow.stage),
        "One thread, batch_transform": rate(
            num_workers=1, backend="thread", batch_transform=slow.stage
        ),
    }.items():
        print(f"| {name} | {speed:.1f} | {speed / serial:.2f}x |")


if __name__ == "__main__":
    main()
