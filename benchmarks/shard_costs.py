"""What Parquet costs as it grows, and what an epoch downloads from a mock of the Hub, on Linux."""

import io
import os
import resource
import statistics
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from benchmarks import hub_mock
from benchmarks.harness import in_own_process
from dataloader import BlockShuffleSampler, ImageError, Loader, Preprocess
from dataloader.vision import ShardDataset

CAP = 2 * 10**9


def jpeg(side, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (side // 4, side // 4, 3), np.uint8)
    Image.fromarray(pixels).resize((side, side)).save(file := io.BytesIO(), "JPEG", quality=90)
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


def epoch_seconds(path):
    images = ShardDataset(path, Preprocess(8))
    start = time.perf_counter()
    for _ in Loader(images, 100, sampler=BlockShuffleSampler(images)):
        pass
    return time.perf_counter() - start


def peak_bytes(warm_up, path):
    ShardDataset(warm_up)[0]
    images, before = ShardDataset(path), memory("VmRSS")
    images[0]
    return memory("VmHWM") - before


def refusal_seconds(path):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    start = time.perf_counter()
    try:
        ShardDataset(path)[0]
    except ImageError as error:
        assert "over the limit" in str(error), error
        return time.perf_counter() - start
    raise AssertionError("the row group was read")


def report_growth(folder):
    images = distinct(200_000, 8)
    counts = len(images) // 10, len(images)
    paths = [write_parquet(folder / f"{n}.parquet", images[:n], row_group_size=100) for n in counts]
    turns = [[epoch_seconds(path) for path in paths] for _ in range(3)]
    few, many = map(statistics.median, zip(*turns, strict=True))
    print(
        f"An epoch in row groups of 100: {few:.2f} s for {counts[0]:,} rows, {many:.2f} s for "
        f"{counts[1]:,}, which is {many / few:.1f} times as long"
    )


def report_memory(folder):
    warm_up, images = write_parquet(folder / "warm.parquet", [jpeg(8)]), distinct(1000, 512)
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
    image, rows = jpeg(1024), 12_000
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [image])
    path = str(folder / "repeated.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"image": column}), path, store_schema=False)
    seconds = in_own_process(refusal_seconds, path)
    print(
        f"One image in {rows:,} rows, {len(image) * rows / 2**30:.1f} GiB: refused in "
        f"{seconds:.3f} s under a cap of 2 GB"
    )


def report_hub(folder):
    (folder := folder / "hub").mkdir()
    images = distinct(1000, 192)
    for shard in range(4):
        write_tar(folder / f"{shard}.tar", images)
        write_parquet(folder / f"{shard}.parquet", images, row_group_size=100)
    for kind in ("tar", "parquet"):
        size = sum(each.stat().st_size for each in folder.glob(f"*.{kind}"))
        for redirects, limit in ((True, 2), (False, 1000 if kind == "tar" else 10)):
            os.environ["DATALOADER_CACHE_DIR"] = str(folder.parent / f"{kind}-{redirects}")
            with hub_mock.hub_for(folder, limit=limit, redirects=redirects) as hub:
                url = f"{hub_mock.URL}/*.{kind}"
                shards = ShardDataset(url, Preprocess(8), storage_options=hub.options)
                scanned, hub.sent = hub.sent, 0
                blocks = BlockShuffleSampler(shards) if kind == "parquet" else None
                loader = Loader(shards, 64, blocks is None, sampler=blocks, num_workers=2)
                assert sum(len(labels) for _, labels in loader) == len(shards)
            print(
                f"hf://, {kind}, {'with' if redirects else 'without'} redirects, {limit} requests "
                f"a second: a shuffled epoch downloads {hub.sent / size:.2f} times its "
                f"{size / 1e6:.0f} MB, the first scan {scanned / size:.2f}; {hub.refused} replies "
                "were 429"
            )


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as place:
        os.environ["DATALOADER_CACHE_DIR"] = f"{place}/sidecars"
        for report in (report_growth, report_memory, report_refusal, report_hub):
            report(Path(place))
