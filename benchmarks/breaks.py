"""What leaving a loop thousands of times costs and leaves behind. Linux only."""

import argparse
import gc
import re
import time
from pathlib import Path

import psutil

from dataloader import DataLoader, ImageListDataset, Preprocess

CASES = ["one loader", "one persistent loader", "new loaders", "new persistent loaders"]
WARM_UP = 50


def resources():
    me, status = psutil.Process(), Path("/proc/self/status").read_text()
    # Not file pages: the system may evict those, which would hide a leak.
    kib = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
    return {
        "threads": me.num_threads(),
        "children": len(me.children()),
        "descriptors": me.num_fds(),
        "shared blocks": Path("/proc/self/maps").read_text().count("memfd:dataloader"),
        "MiB": kib / 1024,
    }


def measure(case, index, backend, size=224, batch_size=64, breaks=None):
    """How much each resource grew, with the garbage collector off."""
    transform = Preprocess(size, interpolation="lanczos", channels="bgr")
    images = ImageListDataset(index, transform=transform)
    fresh, persistent = case.startswith("new"), "persistent" in case
    breaks = breaks or (1200 if fresh else 10_000)

    def new_loader():
        options = {"num_workers": 2, "persistent_workers": persistent, "backend": backend}
        return DataLoader(images, batch_size, shuffle=True, **options)

    def leave(times):
        for _ in range(times):
            for _batch in new_loader() if fresh else loader:
                break
        time.sleep(0.1)  # the system counts a joined thread for a moment longer

    loader = new_loader()
    leave(WARM_UP)
    gc.collect()
    gc.disable()
    before, start = resources(), time.perf_counter()
    leave(breaks)
    seconds = time.perf_counter() - start
    grown = {name: value - before[name] for name, value in resources().items()}
    gc.enable()
    return {"breaks": breaks, "ms each": seconds / breaks * 1000, **grown, "garbage": gc.collect()}


class Slow:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        time.sleep(20 if index else 0.2)
        return index


def stuck_break(backend, persistent):
    """Seconds from a `break` during 20-second samples until the next statement."""
    loader = DataLoader(Slow(), num_workers=2, persistent_workers=persistent, backend=backend)
    for _ in loader:
        time.sleep(0.2)
        start = time.perf_counter()
        break
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    parser.add_argument("--backend", choices=["thread", "process"], default="thread")
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()
    for case in CASES:
        grown = measure(case, arguments.index, arguments.backend, batch_size=arguments.batch_size)
        print(f"{case}:", ", ".join(f"{k} {round(v, 1)}" for k, v in grown.items()), flush=True)
    for persistent in (False, True):
        seconds = stuck_break(arguments.backend, persistent)
        print(f"break during a 20 s sample, persistent={persistent}: {seconds:.2f} s")
