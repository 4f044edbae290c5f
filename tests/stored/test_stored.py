"""What an earlier release has stored still opens, and gives the same batches."""

import json
import pickle

import numpy as np
import pytest

import dataloader
from dataloader import DataLoader
from tests.helpers import needs_numpy_2, run_python
from tests.images import noise
from tests.stored import cases

RESULTS = json.loads((cases.DATA / "results-1.json").read_text())


@pytest.mark.parametrize("name", cases.LOADERS)
def test_a_state_is_written_and_resumed_as_before(name):
    assert cases.stopped(name).state_dict() == RESULTS["states"][name]
    loader = cases.LOADERS[name]()
    loader.load_state_dict(RESULTS["states"][name])
    assert cases.two_epochs(loader) == RESULTS["batches"][f"{name}, about to resume"]


@pytest.mark.parametrize("again", [False, True])
def test_pickled_loaders_go_on_where_they_were(again, tmp_path):
    loaders = cases.load("loaders", tmp_path)
    if again:
        loaders = pickle.loads(pickle.dumps(loaders))
    assert {name: cases.two_epochs(one) for name, one in loaders.items()} == RESULTS["batches"]


@needs_numpy_2
def test_pickled_datasets_and_transforms(index):
    fresh, stored = cases.image_sets(index.parent), cases.load("images", index.parent)
    assert stored.keys() == fresh.keys()
    for name, images in stored.items():
        old, new = (DataLoader(each, 2, seed=0) for each in (images, fresh[name]))
        for found, expected in zip(old, new, strict=True):
            assert all(map(np.array_equal, found, expected)), name
        assert old.stats() == new.stats() and images.classes == fresh[name].classes
        assert repr(images.transform) == repr(fresh[name].transform)
        assert old.stats().cached_share == 0
        list(old)
        assert old.stats().cached_share == ("cache" in name)


@needs_numpy_2
def test_pickled_values(tmp_path):
    stored = cases.load("values", tmp_path)
    assert list(stored["index"]) == [(str(tmp_path / f"img/{n}.png"), n) for n in (0, 1)]
    assert (stored["stats"].path, stored["stats"].samples) == ("plain", 11)
    assert [(each.index, type(each.error)) for each in stored["skipped"]] == [(5, KeyError)]
    assert stored["padded"].batch.tolist() == [[1, 0], [2, 3]]
    assert stored["functions"][:2] == [dataloader.rng, dataloader.get_worker_info]
    assert list(stored["stream"]) == []


def test_a_pickled_fused_transform(tmp_path):
    """The file holds `fuse(Compose([CenterCrop(8), ToTensor()]))`."""
    fused, image = cases.load("fused", tmp_path), noise(12, 10)
    expected = np.float32(image.crop((2, 1, 10, 9))).transpose(2, 0, 1) / 255
    assert np.array_equal(fused(image), expected) and dataloader.fuse(fused) is fused


def test_a_pickle_may_be_the_first_to_import_the_package():
    done = run_python("""
        import importlib.util, pickle
        print(pickle.loads(b"cdataloader.engine.loader\\nLoader\\n.").__name__)
        assert importlib.util.find_spec("dataloader.engine.loader")
    """)
    assert done.stdout == "Loader\n", done.stderr
