"""What users of archives and shards have stored. Running this file writes `data/storage-1`.

That folder must never be written again.
"""

import json
import os
import shutil
import tempfile
import zipfile
from itertools import islice
from pathlib import Path

import fsspec

from dataloader import BlockShuffleSampler, DataLoader, ImageListDataset, Preprocess, ShardDataset
from dataloader.core.abilities import abilities_of
from dataloader.pixels.cache import make_cache
from dataloader.storage import sidecar
from dataloader.storage.cache.downloads import FileCache
from dataloader.storage.local import LocalStorage
from dataloader.storage.spans import StoredFile
from tests.helpers import values
from tests.storage import files
from tests.stored import cases

DATA = cases.DATA / "storage-1"
NAMES = ("a.tar", "a.zip", "a.parquet")
DOWNLOADED = StoredFile("s3://bucket/a.tar", 100, "version"), 7, 5


def image_sets(folder):
    steps, index = Preprocess(4), folder / "list.txt"
    return {
        "tar": ShardDataset(folder / "a.tar", steps, cache=folder / "cache"),
        "parquet": ShardDataset(folder / "a.parquet", steps, label=["label"]),
        "tar root": ImageListDataset(index, folder / "a.tar", steps),
        "zip root": ImageListDataset(index, folder / "a.zip", steps),
    }


def remote_sets(folder):
    """These read from fsspec's filesystem in memory, which this fills."""
    for name in (*NAMES, "list.txt"):
        fsspec.filesystem("memory").put_file(str(folder / name), f"/stored/{name}")
    with zipfile.ZipFile(folder / "a.zip") as archive:
        fsspec.filesystem("memory").pipe(
            {f"/stored/{n}": archive.read(n) for n in archive.namelist()}
        )
    return {
        "tar": ShardDataset("memory://stored/a.tar", Preprocess(4), cache=folder / "cache"),
        "tar root": ImageListDataset("memory://stored/list.txt", transform=Preprocess(4)),
    }


def with_blocks(ranks):
    sampler = BlockShuffleSampler(range(30), 4, mix=2, num_replicas=ranks, rank=1, seed=5)
    return DataLoader(range(30), 3, sampler=sampler)


def stopped():
    with iter(loader := with_blocks(2)) as batches:
        list(islice(batches, 2))
    return loader


def resumed(state, ranks):
    (loader := with_blocks(ranks)).load_state_dict(state)
    return values(loader)


def write(folder):
    pictures = [files.picture(n, size=(3, 2)) for n in range(2)]
    who = {"user": "", "group": "", "mtime": 0}
    files.write_shard(folder / "a.tar", [{"png": each, "cls": 4} for each in pictures], **who)
    files.write_parquet(folder / "a.parquet", {"image": pictures, "label": [4, 4]})
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for number, data in enumerate(pictures):
            archive.writestr(f"s{number}.png", data)
    (folder / "list.txt").write_text("s0.png 4\ns1.png 4\n")
    shutil.copytree(folder, DATA)
    stored = {"images": image_sets(folder), "loader": stopped()}
    stored["remote"] = remote_sets(folder)
    (DATA / "all-1.pickle").write_bytes(cases.dumps(stored, folder))
    for file in LocalStorage().find([str(folder / name) for name in NAMES]):
        shutil.copy(sidecar.sidecar_path(file), DATA / f"{Path(file.name).name}.offsets")
    FileCache(make_cache(DATA / "downloads", None, "s3://bucket/a.tar", 1)).add(
        {DOWNLOADED: b"bytes"}
    )
    state = stopped().state_dict()
    results = {"state": state, "batches": [resumed(state, ranks) for ranks in (2, 3)]}
    (results["digest"],) = abilities_of(stored["images"]["tar"]).digests()
    (DATA / "results.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as sidecars:
        os.environ["DATALOADER_CACHE_DIR"] = sidecars
        write(Path(folder))
