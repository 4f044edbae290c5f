"""Sidecars, caches, pickles and checkpoints of archives and shards still open."""

import json
import shutil

import pytest

from dataloader.core.abilities import abilities_of
from dataloader.pixels.cache import make_cache
from dataloader.storage import scanning, sidecar
from dataloader.storage.cache.downloads import FileCache
from dataloader.storage.local import LocalStorage
from tests.helpers import needs_numpy_2, values
from tests.stored import cases, stamped_cases, storage_cases

RESULTS = json.loads((storage_cases.DATA / "results.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(storage_cases.DATA, tmp_path / "data")


def samples(sets):
    return {name: [(x.tolist(), y) for x, y in images] for name, images in sets.items()}


def test_sidecars_are_used_as_they_are(folder, sidecars, monkeypatch):
    expected = samples(storage_cases.image_sets(folder))
    for file in LocalStorage().find([str(folder / name) for name in storage_cases.NAMES]):
        shutil.copy(f"{file.name}.offsets", sidecar.sidecar_path(file))
    monkeypatch.setattr(scanning, "scan", None)
    assert samples(storage_cases.image_sets(folder)) == expected
    name = sidecar.sidecar_path(storage_cases.DOWNLOADED[0])
    assert name == str(sidecars / "41b236215ef017c8d3163545bddb7a56.1.offsets")


@needs_numpy_2
def test_pickles(folder):
    stored = cases.load("storage-1/all", folder)
    assert samples(stored["images"]) == samples(storage_cases.image_sets(folder))
    expected = samples(storage_cases.remote_sets(folder))
    assert samples(stored["remote"]) == expected
    assert values(stored["loader"]) == values(storage_cases.with_blocks(2))
    assert abilities_of(stored["images"]["tar"]).digests() == [RESULTS["digest"]]


def test_a_state_with_blocks_resumes_as_before():
    assert [storage_cases.resumed(RESULTS["state"], n) for n in (2, 3)] == RESULTS["batches"]


def test_downloaded_bytes(folder):
    cache = FileCache(make_cache(folder / "downloads", None, "s3://bucket/a.tar", 1))
    assert cache.find([storage_cases.DOWNLOADED]) == {storage_cases.DOWNLOADED: b"bytes"}


def test_revised_sidecars_are_used_as_they_are(folder, monkeypatch):
    expected = samples(storage_cases.image_sets(folder))
    for name in storage_cases.NAMES:
        (file,) = LocalStorage().find([str(folder / name)])
        shutil.copy(stamped_cases.DATA / f"{name}.offsets", sidecar.sidecar_path(file))
    monkeypatch.setattr(scanning, "scan", None)
    assert samples(storage_cases.image_sets(folder)) == expected


def test_a_stamped_object(tmp_path):
    cache = stamped_cases.cache_in(shutil.copytree(stamped_cases.DATA, tmp_path / "data"))
    stamped = {stamped_cases.OBJECT: (b"bytes", "5 etag", True)}
    assert cache.look_up([stamped_cases.OBJECT]) == ({}, stamped)


@needs_numpy_2
def test_pickles_without_credentials(folder):
    stored = cases.load("storage-1-stamped/all", folder)
    expected = samples(stamped_cases.sets_with_secrets(folder))
    assert samples(stored["sets"]) == expected and stored["file"].address == "http://a/b"
