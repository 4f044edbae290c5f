"""What leaving a loop thousands of times costs and leaves behind. Linux only."""

import gc
import re
import time
from pathlib import Path

import psutil

from benchmarks.harness import Stopwatch, Table, timed
from dataloader import DataLoader, ImageListDataset, Preprocess

LOADERS = ["one loader", "one persistent loader", "new loaders", "new persistent loaders"]
COLUMNS = [
    "breaks",
    "ms each",
    "threads",
    "children",
    "descriptors",
    "shared blocks",
    "MiB",
    "garbage",
]
WARM_UP = 50


def resources():
    me = psutil.Process()
    status = Path("/proc/self/status").read_text()
    # File pages are left out: the system may evict those, which would hide a leak.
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
    fresh = case.startswith("new")
    persistent = "persistent" in case
    if breaks is None:
        breaks = 1200 if fresh else 10_000

    def new_loader():
        options = {"num_workers": 2, "persistent_workers": persistent, "backend": backend}
        return DataLoader(images, batch_size, shuffle=True, **options)

    def leave(times):
        for _ in range(times):
            for _batch in new_loader() if fresh else loader:
                break
        time.sleep(0.1)  # The system counts a joined thread for a moment longer.

    loader = new_loader()
    leave(WARM_UP)
    gc.collect()
    gc.disable()
    before = resources()
    seconds = timed(leave, breaks)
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
        watch = Stopwatch()
        break
    return watch.seconds()


def run(settings):
    index = settings.digits or settings.photos
    options = {"batch_size": settings.batch_size or 64, "breaks": settings.turns}
    table = Table("Growth", *COLUMNS)
    for case in settings.chosen(LOADERS):
        grown = measure(case, index, settings.backend, **options)
        table.row(case, *(round(grown[column], 1) for column in COLUMNS))
    table = Table("A break during a 20 s sample", "Seconds")
    for persistent in (False, True):
        table.row(f"persistent={persistent}", f"{stuck_break(settings.backend, persistent):.2f}")
