"""What leaving a loop thousands of times costs and leaves behind. Linux only."""

import argparse
import gc
import os
import threading
import time
from pathlib import Path

from dataloader import DataLoader, ImageListDataset, Preprocess

CASES = ["one loader", "one persistent loader", "new loaders", "new persistent loaders"]
WARM_UP = 50


def resources():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "MiB": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
    }


def measure(case, index, size=224, batch_size=64):
    """How much each resource grew, with the garbage collector off."""
    transform = Preprocess(size, interpolation="lanczos", channels="bgr")
    images = ImageListDataset(index, transform=transform)
    fresh = case.startswith("new")

    def new_loader():
        persistent = "persistent" in case
        return DataLoader(images, batch_size, True, num_workers=2, persistent_workers=persistent)

    def leave(times):
        for _ in range(times):
            for _batch in new_loader() if fresh else loader:
                break

    loader, breaks = new_loader(), 1200 if fresh else 10_000
    leave(WARM_UP)
    gc.collect()
    gc.disable()
    before, start = resources(), time.perf_counter()
    leave(breaks)
    seconds = time.perf_counter() - start
    grown = {name: value - before[name] for name, value in resources().items()}
    gc.enable()
    return {"breaks": breaks, "ms each": seconds / breaks * 1000, **grown, "garbage": gc.collect()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    index = parser.parse_args().index
    for case in CASES:
        print(f"{case}:", ", ".join(f"{k} {round(v, 1)}" for k, v in measure(case, index).items()))
