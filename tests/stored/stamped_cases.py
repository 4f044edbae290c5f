"""Stamped objects, revised sidecars and pickles without credentials.

Running this file writes `data/storage-1-stamped`, which must never be written again.
"""

import os
import shutil
import tempfile
from pathlib import Path

from dataloader import ImageListDataset, Preprocess, ShardDataset
from dataloader.pixels.cache import make_cache
from dataloader.storage import sidecar
from dataloader.storage.cache.downloads import FileCache, Stamped
from dataloader.storage.local import LocalStorage
from dataloader.storage.spans import WHOLE, StoredFile
from tests.stored import cases, storage_cases

DATA = cases.DATA / "storage-1-stamped"
OBJECT = StoredFile("s3://bucket/a.png", WHOLE, "origin"), 0, WHOLE


def cache_in(folder):
    return FileCache(make_cache(folder / "downloads", None, "s3://bucket/list.txt", 1))


def sets_with_secrets(folder):
    storage_cases.remote_sets(folder)
    how = {"transform": Preprocess(4), "storage_options": {"password": "dummy-secret"}}
    return {
        "parquet": ShardDataset("memory://stored/a.parquet", **how),
        "loose": ImageListDataset("memory://stored/list.txt", **how),
    }


def write(folder):
    DATA.mkdir()
    shutil.copytree(storage_cases.DATA, folder, dirs_exist_ok=True)
    storage_cases.image_sets(folder)
    for file in LocalStorage().find([str(folder / name) for name in storage_cases.NAMES]):
        shutil.copy(sidecar.sidecar_path(file), DATA / f"{Path(file.name).name}.offsets")
    cache_in(DATA).add_objects({OBJECT: Stamped(b"bytes", "5 etag", is_stored=False)})
    stored = {"sets": sets_with_secrets(folder), "file": StoredFile("http://a/b?sig=dummy-secret")}
    (DATA / "all-1.pickle").write_bytes(cases.dumps(stored, folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as sidecars:
        os.environ["DATALOADER_CACHE_DIR"] = sidecars
        write(Path(folder))
