"""Photos from archives, shards and a slow server: against loose files, and against the peers.

Our loaders keep their two workers and take turns, and a ratio is the median over the turns.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from itertools import islice, product

import torch

from benchmarks import storage_files, storage_peers
from benchmarks.contenders import photo_transform
from benchmarks.harness import in_own_process
from benchmarks.own_code import seconds, take_turns
from benchmarks.slow_server import serving
from benchmarks.storage_files import SHARDS
from benchmarks.workloads import BATCH, WORKERS
from dataloader import (
    BlockShuffleSampler,
    DataLoader,
    DistributedSampler,
    ImageError,
    ImageListDataset,
    ShardDataset,
)
from dataloader.vision.storage.local import LocalStorage
from dataloader.vision.storage.sidecar import sidecar_path

DELAY, FAILURES = 0.02, 0.05
# With these, the peers talk to the local server and to nothing else.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}
TARS, PARQUET = (f"{{0..{SHARDS - 1}}}.{kind}" for kind in ("tar", "parquet"))

# Each case has what it reads, where that is, and whether it shuffles blocks and not samples.
CASES = {
    "Loose files": ("loose", "disk", False),
    "Tar shards": (TARS, "disk", False),
    "Zip, stored": ("stored.zip", "disk", False),
    "Zip, deflated": ("deflated.zip", "disk", False),
    "Parquet, blocks": (PARQUET, "disk", True),
    "Tar shards over HTTP": (TARS, "http", False),
    "Tar shards over S3": (TARS, "s3", False),
    "Tar shards over S3, blocks": (TARS, "s3", True),
    "Parquet over S3, blocks": (PARQUET, "s3", True),
    "Loose files over HTTP": ("loose", "http", False),
    "Loose files over S3": ("loose", "s3", False),
}
SPARE_CORE = ["Loose files", "Tar shards over HTTP", "Tar shards over S3"]
# Each peer has where it reads, and the case of ours that it is compared with.
RIVALS = [
    ("WebDataset", "disk", "Tar shards"),
    ("datasets", "disk", "Parquet, blocks"),
    ("WebDataset", "http", "Tar shards over HTTP"),
    ("litdata", "http", "Tar shards over S3"),
]


def make_dataset(case, folder, server):
    name, where, _ = CASES[case]
    place = {"disk": f"{folder}/bucket", "http": f"{server}/bucket", "s3": "s3://bucket"}[where]
    options = {"endpoint_url": server, "key": "any", "secret": "any"} if where == "s3" else None
    arguments = {"transform": photo_transform(floats=True), "storage_options": options}
    if name in (TARS, PARQUET):
        return ShardDataset(f"{place}/{name}", **arguments)
    return ImageListDataset(f"{folder}/bucket/train.txt", f"{place}/{name}", **arguments)


def make_loader(case, folder, server, order=None, workers=WORKERS):
    images = make_dataset(case, folder, server)
    sampler = order or (BlockShuffleSampler(images) if CASES[case][2] else None)
    options = {"num_workers": workers, "persistent_workers": True, "seed": 0}
    return DataLoader(images, BATCH, sampler is None, sampler, **options)


def digest(loader):
    found = hashlib.sha256()
    with loader:
        for images, labels in loader:
            found.update(images.numpy()), found.update(labels.numpy())
    return found.hexdigest()


def equals_loose_files(case, folder, server):
    loader = make_loader(case, folder, server)
    # A pass over the loader's own sampler would move its epoch on.
    order = list(BlockShuffleSampler(loader.dataset)) if CASES[case][2] else None
    return digest(loader) == digest(make_loader("Loose files", folder, server, order))


def measure(cases, folder, server, turns, workers):
    """Return each case's seconds in each turn, and whether its batches are the loose files'."""
    torch.set_num_threads(1)
    equal = [equals_loose_files(case, folder, server) for case in cases]
    loaders = [make_loader(case, folder, server, workers=workers) for case in cases]
    times = take_turns(loaders, seconds, turns + 1)
    return {case: (times[loaders[at]][1:], equal[at]) for at, case in enumerate(cases)}


def report_cases(cases, folder, server, count, turns, workers):
    found = in_own_process(measure, cases, folder, server, turns, workers)
    rates = {case: count / statistics.median(times) for case, (times, _) in found.items()}
    print(f"\n| Workers: {workers} | Photos per second | Of the loose files' | Batches |")
    print("|---|---|---|---|")
    for case, (times, equal) in found.items():
        ratios = [a / b for a, b in zip(found["Loose files"][0], times, strict=True)]
        low, share, high = statistics.quantiles(ratios, n=4)
        shares = f"{share:.0%} ({low:.0%} to {high:.0%})"
        print(f"| {case} | {rates[case]:,.0f} | {shares} | {'Equal' if equal else 'DIFFER'} |")
    return rates


def report_speed(folder, count, arguments):
    cases = ["Loose files", *(case for case in list(CASES)[1:] if arguments.only in case)]
    with serving(folder, DELAY) as (server, _):
        # One worker leaves a core to the requests and the server, as a larger machine would.
        if len(spare := [case for case in SPARE_CORE if case in cases]) > 1:
            report_cases(spare, folder, server, count, arguments.turns, 1)
        rates = report_cases(cases, folder, server, count, arguments.turns, WORKERS)
        if not arguments.peers:
            return
        in_own_process(storage_files.write_litdata, folder)
        print("\n| Peer | Photos per second | Ours | Ours is |\n|---|---|---|---|", flush=True)
        for peer, where, case in (rival for rival in RIVALS if rival[2] in rates):
            place = f"{folder if where == 'disk' else server}/bucket"
            best = max(
                in_own_process(storage_peers.rate, peer, place, floats, setting, count)
                for floats, setting in product((True, False), storage_peers.PEERS[peer][1])
            )
            print(f"| {peer} | {best:,.0f} | {case} | {rates[case] / best:.2f}x |", flush=True)


def faults(folder):
    for case in ("Tar shards over HTTP", "Tar shards over S3", "Parquet over S3, blocks"):
        with serving(folder, DELAY, FAILURES) as (server, process):
            equal = "equal" if equals_loose_files(case, folder, server) else "DIFFERENT"
            with iter(make_loader(case, folder, server)) as batches:
                next(batches)
                process.kill()
                start = time.perf_counter()
                try:
                    end = f"no error in {sum(1 for _ in batches)} batches"
                except ImageError as error:
                    end = str(error)
            took = time.perf_counter() - start
        print(f"{case}: {equal} batches with {FAILURES:.0%} faults. Gone for {took:.0f} s: {end}")


class Numbered(ShardDataset):
    def __getitem__(self, row):
        return super().__getitem__(row)[0], row


def resume(folder):
    """The ranks take turns in this process. 3 ranks divide what the first 2 leave."""
    images = Numbered(f"{folder}/bucket/{TARS}", photo_transform(floats=False))
    steps = next(n for n in range(10, 13) if (len(images) - 2 * n * BATCH) % 3 == 0)
    for kind in (DistributedSampler, BlockShuffleSampler):
        seen, state = [], None
        for ranks, batches in ((2, steps), (3, None)):
            loaded = state
            for rank in range(ranks):
                sampler = kind(images, num_replicas=ranks, rank=rank)
                loader = DataLoader(images, BATCH, sampler=sampler, num_workers=WORKERS)
                if loaded:
                    loader.load_state_dict(loaded)
                with iter(loader) as epoch:
                    seen += [row for _, rows in islice(epoch, batches) for row in rows.tolist()]
                    state = loader.state_dict()
        once = sorted(seen) == list(range(len(images)))
        print(f"{kind.__name__}, from 2 ranks to 3: every sample {'once' if once else 'NOT once'}")


def open_many(shards, traced):
    if traced:
        tracemalloc.start()
    start = time.perf_counter()
    images = ShardDataset(shards)
    return len(images), time.perf_counter() - start, *tracemalloc.get_traced_memory()


def report_opening(folder):
    """Ten shards are scanned. The others are the same file, and get copies of that sidecar."""
    storage_files.write_many_samples(folder, 1000, 10_000)
    count, took, *_ = in_own_process(open_many, f"{folder}/many-?.tar", False)
    print(f"The first scan finds {count / took:,.0f} samples a second")
    first, *others = LocalStorage().find([shards := f"{folder}/many-*.tar"])
    for file in others:
        shutil.copyfile(sidecar_path(first), sidecar_path(file))
    took = statistics.median(in_own_process(open_many, shards, False)[1] for _ in range(3))
    count, _, held, peak = in_own_process(open_many, shards, True)
    held, peak = held / count, peak / count
    print(f"With their sidecars, {count:,} samples open in {took:.2f} s")
    print(f"A sample takes {held:.1f} bytes, and {peak:.1f} while the dataset opens")


def main():
    parts = ["speed", "faults", "resume", "opening"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", required=True, help="an index file of 100 or more JPEG files")
    parser.add_argument("--repeats", type=int, default=32, help="how often each is copied")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", default="", help="time the cases whose name contains this")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ENVIRONMENT, DATALOADER_CACHE_DIR=f"{folder}/sidecars")
        count = in_own_process(storage_files.write_all, arguments.photos, arguments.repeats, folder)
        os.sync()  # The disk would otherwise be busy during the first turns.
        if "speed" in arguments.parts:
            report_speed(folder, count, arguments)
        print()
        for name, part in (("faults", faults), ("resume", resume), ("opening", report_opening)):
            if name in arguments.parts:
                part(folder)


if __name__ == "__main__":
    main()
