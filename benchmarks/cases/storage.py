"""Photos from archives, shards and a slow server: against loose files, and against the peers.

Our loaders keep their two workers and take turns, and a ratio is the median over the turns.
"""

import hashlib
import os
import shutil
import tempfile
import tracemalloc
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import torch

from benchmarks import storage_files
from benchmarks.equality import verdict
from benchmarks.harness import Figures, Stopwatch, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.peers import storage as peers
from benchmarks.slow_server import serving
from benchmarks.storage_files import SHARDS
from benchmarks.workloads import BATCH, WORKERS, photo_transform
from dataloader import (
    BlockShuffleSampler,
    DataLoader,
    DistributedSampler,
    ImageError,
    ImageListDataset,
    ShardDataset,
)
from dataloader.storage.local import LocalStorage
from dataloader.storage.sidecar import sidecar_path

DELAY = 0.02
FAILURES = 0.05
# With these, the peers talk to the local server and to nothing else.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}
TARS = f"{{0..{SHARDS - 1}}}.tar"
PARQUET = f"{{0..{SHARDS - 1}}}.parquet"


@dataclass(frozen=True)
class Store:
    files: str
    where: str
    shuffles_blocks: bool = False


@dataclass(frozen=True)
class Rival:
    peer: str
    where: str
    our_case: str


CASES = {
    "Loose files": Store("loose", "disk"),
    "Tar shards": Store(TARS, "disk"),
    "Zip, stored": Store("stored.zip", "disk"),
    "Zip, deflated": Store("deflated.zip", "disk"),
    "Parquet, blocks": Store(PARQUET, "disk", shuffles_blocks=True),
    "Tar shards over HTTP": Store(TARS, "http"),
    "Tar shards over S3": Store(TARS, "s3"),
    "Tar shards over S3, blocks": Store(TARS, "s3", shuffles_blocks=True),
    "Parquet over S3, blocks": Store(PARQUET, "s3", shuffles_blocks=True),
    "Loose files over HTTP": Store("loose", "http"),
    "Loose files over S3": Store("loose", "s3"),
}
SPARE_CORE = ["Loose files", "Tar shards over HTTP", "Tar shards over S3"]
RIVALS = [
    Rival("WebDataset", where="disk", our_case="Tar shards"),
    Rival("datasets", where="disk", our_case="Parquet, blocks"),
    Rival("WebDataset", where="http", our_case="Tar shards over HTTP"),
    Rival("litdata", where="http", our_case="Tar shards over S3"),
]


def make_dataset(case, folder, server):
    name = CASES[case].files
    where = CASES[case].where
    place = {"disk": f"{folder}/bucket", "http": f"{server}/bucket", "s3": "s3://bucket"}[where]
    options = {"endpoint_url": server, "key": "any", "secret": "any"} if where == "s3" else None
    arguments = {"transform": photo_transform(floats=True), "storage_options": options}
    if name in (TARS, PARQUET):
        return ShardDataset(f"{place}/{name}", **arguments)
    return ImageListDataset(f"{folder}/bucket/train.txt", f"{place}/{name}", **arguments)


def make_loader(case, folder, server, order=None, workers=WORKERS):
    images = make_dataset(case, folder, server)
    sampler = order
    if sampler is None and CASES[case].shuffles_blocks:
        sampler = BlockShuffleSampler(images)
    options = {"num_workers": workers, "persistent_workers": True, "seed": 0}
    return DataLoader(images, BATCH, sampler is None, sampler, **options)


def digest(loader):
    found = hashlib.sha256()
    with loader:
        for images, labels in loader:
            found.update(images.numpy())
            found.update(labels.numpy())
    return found.hexdigest()


def equals_loose_files(case, folder, server):
    loader = make_loader(case, folder, server)
    # A pass over the loader's own sampler would move its epoch on.
    order = list(BlockShuffleSampler(loader.dataset)) if CASES[case].shuffles_blocks else None
    return digest(loader) == digest(make_loader("Loose files", folder, server, order))


@dataclass(frozen=True)
class Result:
    seconds: Figures
    equals_loose_files: bool


def measure(cases, folder, server, turns, workers):
    torch.set_num_threads(1)
    equal = {case: equals_loose_files(case, folder, server) for case in cases}
    loaders = {case: make_loader(case, folder, server, workers=workers) for case in cases}
    contenders = {case: partial(epoch_seconds, loader) for case, loader in loaders.items()}
    seconds = take_turns(contenders, turns, warm_up=1)
    return {case: Result(seconds=seconds[case], equals_loose_files=equal[case]) for case in cases}


def report_cases(cases, folder, server, count, turns, workers):
    found = in_own_process(measure, cases, folder, server, turns, workers)
    rates = {case: count / result.seconds.median for case, result in found.items()}
    table = Table(f"Workers: {workers}", "Photos per second", "Of the loose files'", "Batches")
    for case, result in found.items():
        shares = found["Loose files"].seconds.over(result.seconds)
        cells = [f"{rates[case]:,.0f}", shares.with_middle_half(".0%")]
        table.row(case, *cells, verdict(result.equals_loose_files))
    return rates


def report_peers(rates, folder, server, count):
    in_own_process(storage_files.write_litdata, folder)
    table = Table("Peer", "Photos per second", "Ours", "Ours is")
    for rival in RIVALS:
        if rival.our_case not in rates:
            continue
        place = f"{folder if rival.where == 'disk' else server}/bucket"
        best = max(
            in_own_process(peers.speed, rival.peer, place, floats, setting, count)
            for floats, setting in product((True, False), peers.PEERS[rival.peer].settings)
        )
        ratio = rates[rival.our_case] / best
        table.row(rival.peer, f"{best:,.0f}", rival.our_case, f"{ratio:.2f}x")


def report_speed(folder, count, settings):
    turns = settings.turns or 7
    cases = ["Loose files", *settings.chosen(list(CASES)[1:])]
    spare = [case for case in SPARE_CORE if case in cases]
    with serving(folder, DELAY) as server:
        # One worker leaves a core to the requests and the server, as a larger machine would.
        if len(spare) > 1:
            report_cases(spare, folder, server.url, count, turns, 1)
        rates = report_cases(cases, folder, server.url, count, turns, WORKERS)
        if not settings.no_peers:
            report_peers(rates, folder, server.url, count)


def faults(folder):
    for case in ("Tar shards over HTTP", "Tar shards over S3", "Parquet over S3, blocks"):
        with serving(folder, DELAY, FAILURES) as server:
            equal = "equal" if equals_loose_files(case, folder, server.url) else "DIFFERENT"
            with iter(make_loader(case, folder, server.url)) as batches:
                next(batches)
                server.process.kill()
                watch = Stopwatch()
                try:
                    end = f"no error in {sum(1 for _ in batches)} batches"
                except ImageError as error:
                    end = str(error)
            took = watch.seconds()
        print(f"{case}: {equal} batches with {FAILURES:.0%} faults. Gone for {took:.0f} s: {end}")


class Numbered(ShardDataset):
    def __getitem__(self, row):
        return super().__getitem__(row)[0], row


def resume(folder):
    """The ranks take turns in this process. 3 ranks divide what the first 2 leave."""
    images = Numbered(f"{folder}/bucket/{TARS}", photo_transform(floats=False))
    steps = next(n for n in range(10, 13) if (len(images) - 2 * n * BATCH) % 3 == 0)
    for kind in (DistributedSampler, BlockShuffleSampler):
        seen = []
        state = None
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


@dataclass(frozen=True)
class Opening:
    samples: int
    seconds: float
    bytes_held: int
    bytes_at_peak: int


def open_many(shards, traced):
    if traced:
        tracemalloc.start()
    watch = Stopwatch()
    images = ShardDataset(shards)
    samples = len(images)
    seconds = watch.seconds()
    held, peak = tracemalloc.get_traced_memory()
    return Opening(samples=samples, seconds=seconds, bytes_held=held, bytes_at_peak=peak)


def report_opening(folder):
    """Ten shards are scanned. The others are the same file, and get copies of that sidecar."""
    storage_files.write_many_samples(folder, 1000, 10_000)
    scan = in_own_process(open_many, f"{folder}/many-?.tar", False)
    print(f"The first scan finds {scan.samples / scan.seconds:,.0f} samples a second")
    shards = f"{folder}/many-*.tar"
    first, *others = LocalStorage().find([shards])
    for file in others:
        shutil.copyfile(sidecar_path(first), sidecar_path(file))
    openings = take_turns({"ours": partial(in_own_process, open_many, shards, False)}, 3)
    took = openings["ours"].field("seconds").median
    traced = in_own_process(open_many, shards, True)
    held = traced.bytes_held / traced.samples
    peak = traced.bytes_at_peak / traced.samples
    print(f"With their sidecars, {traced.samples:,} samples open in {took:.2f} s")
    print(f"A sample takes {held:.1f} bytes, and {peak:.1f} while the dataset opens")


def run(settings):
    """The index must list 100 or more photos."""
    repeats = settings.repeats or 32
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ENVIRONMENT, DATALOADER_CACHE_DIR=f"{folder}/sidecars")
        count = in_own_process(storage_files.write_all, settings.photos, repeats, folder)
        os.sync()  # The disk would otherwise be busy during the first turns.
        if "speed" in settings.parts:
            report_speed(folder, count, settings)
        print()
        if "faults" in settings.parts:
            faults(folder)
        if "resume" in settings.parts:
            resume(folder)
        if "opening" in settings.parts:
            report_opening(folder)
