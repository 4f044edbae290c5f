"""What Parquet costs as it grows, and what an epoch downloads from a mock of the Hub, on Linux."""

import io
import os
import resource
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from benchmarks import hub_mock
from benchmarks.harness import Stopwatch, in_own_process, take_turns
from dataloader import BlockShuffleSampler, ImageError, Loader, Preprocess
from dataloader.vision import ShardDataset

CAP = 2 * 10**9
# The mock answers this many requests a second. After a redirect, the Hub itself sees few.
LIMITS = {"tar": 1000, "parquet": 10}
LIMIT_WITH_REDIRECTS = 2


def jpeg(side, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (side // 4, side // 4, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).resize((side, side)).save(file, "JPEG", quality=90)
    return file.getvalue()


def distinct(count, side):
    """Decoders ignore bytes after a JPEG's end, but a dictionary does not."""
    pool = [jpeg(side, seed) for seed in range(50)]
    return [pool[number % 50] + b"%d" % number for number in range(count)]


def write_parquet(path, images, **options):
    rows = [{"bytes": each, "path": None} for each in images]
    table = pyarrow.table({"image": rows, "label": range(len(rows))})
    pyarrow.parquet.write_table(table, path, **options)
    return str(path)


def write_tar(path, images):
    with tarfile.open(path, "w") as shard:
        for number, image in enumerate(images):
            for extension, data in (("jpg", image), ("cls", b"%d" % number)):
                member = tarfile.TarInfo(f"{number}.{extension}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def memory(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def blocks_seconds(path):
    images = ShardDataset(path, Preprocess(8))
    watch = Stopwatch()
    for _ in Loader(images, 100, sampler=BlockShuffleSampler(images)):
        pass
    return watch.seconds()


def peak_bytes(warm_up, path):
    ShardDataset(warm_up)[0]
    images = ShardDataset(path)
    before = memory("VmRSS")
    images[0]
    return memory("VmHWM") - before


def refusal_seconds(path):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    watch = Stopwatch()
    try:
        ShardDataset(path)[0]
    except ImageError as error:
        assert "over the limit" in str(error), error
        return watch.seconds()
    raise AssertionError("the row group was read")


def report_growth(folder, rows, turns):
    images = distinct(rows, 8)
    counts = {"few": rows // 10, "many": rows}
    contenders = {}
    for name, count in counts.items():
        path = write_parquet(folder / f"{name}.parquet", images[:count], row_group_size=100)
        contenders[name] = partial(blocks_seconds, path)
    seconds = take_turns(contenders, turns)
    few = seconds["few"].median
    many = seconds["many"].median
    print(
        f"An epoch in row groups of 100: {few:.2f} s for {counts['few']:,} rows, {many:.2f} s for "
        f"{counts['many']:,}, which is {many / few:.1f} times as long"
    )


def report_memory(folder):
    warm_up = write_parquet(folder / "warm.parquet", [jpeg(8)])
    images = distinct(1000, 512)
    size = sum(map(len, images))
    ways = {
        "pyarrow's defaults (Snappy, dictionary)": {},
        "as datasets writes (plain)": {"compression": "none", "use_dictionary": False},
        "Zstandard": {"compression": "zstd"},
    }
    for name, options in ways.items():
        path = write_parquet(folder / "large.parquet", images, **options)
        ratio = in_own_process(peak_bytes, warm_up, path) / size
        print(f"A row group of {size / 1e6:.0f} MB, {name}: a peak of {ratio:.2f} times its size")


def report_refusal(folder):
    image = jpeg(1024)
    rows = 12_000
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [image])
    path = str(folder / "repeated.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"image": column}), path, store_schema=False)
    seconds = in_own_process(refusal_seconds, path)
    print(
        f"One image in {rows:,} rows, {len(image) * rows / 2**30:.1f} GiB: refused in "
        f"{seconds:.3f} s under a cap of 2 GB"
    )


def report_hub(folder):
    folder = folder / "hub"
    folder.mkdir()
    images = distinct(1000, 192)
    for shard in range(4):
        write_tar(folder / f"{shard}.tar", images)
        write_parquet(folder / f"{shard}.parquet", images, row_group_size=100)
    for kind in ("tar", "parquet"):
        size = sum(each.stat().st_size for each in folder.glob(f"*.{kind}"))
        for redirects in (True, False):
            limit = LIMIT_WITH_REDIRECTS if redirects else LIMITS[kind]
            os.environ["DATALOADER_CACHE_DIR"] = str(folder.parent / f"{kind}-{redirects}")
            with hub_mock.hub_for(folder, limit=limit, redirects=redirects) as hub:
                url = f"{hub_mock.URL}/*.{kind}"
                shards = ShardDataset(url, Preprocess(8), storage_options=hub.options)
                scanned = hub.sent
                hub.sent = 0
                blocks = BlockShuffleSampler(shards) if kind == "parquet" else None
                loader = Loader(shards, 64, blocks is None, sampler=blocks, num_workers=2)
                assert sum(len(labels) for _, labels in loader) == len(shards)
            print(
                f"hf://, {kind}, {'with' if redirects else 'without'} redirects, {limit} requests "
                f"a second: a shuffled epoch downloads {hub.sent / size:.2f} times its "
                f"{size / 1e6:.0f} MB, the first scan {scanned / size:.2f}; {hub.refused} replies "
                "were 429"
            )


def run(settings):
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as place:
        os.environ["DATALOADER_CACHE_DIR"] = f"{place}/sidecars"
        folder = Path(place)
        report_growth(folder, settings.rows or 200_000, settings.turns or 3)
        report_memory(folder)
        report_refusal(folder)
        report_hub(folder)
