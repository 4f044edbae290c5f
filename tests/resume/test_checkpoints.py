"""Checkpoints that are damaged, of other data, or taken at awkward moments."""

import copy
import json
import shutil
from itertools import islice
from pathlib import Path

import pytest
import torch

import dataloader
from dataloader import DataLoader, DataLoaderError, ImageListDataset, Loader, Preprocess, Subset
from tests.helpers import Made, values


def stopped(loader, batches=1):
    with iter(loader) as running:
        list(islice(running, batches))
        return loader.state_dict(), values(running)


def resumed(loader, state):
    loader.load_state_dict(state)
    return values(loader)


@pytest.mark.parametrize("junk", [None, "x", -1, 1.5, [], [None], [[]], {}, {"a": 1}])
def test_any_damaged_value_is_called_so_or_is_harmless(junk):
    state, rest = stopped(DataLoader(range(8), 2, True, seed=0))
    for key in state:
        try:
            found = resumed(DataLoader(range(8), 2, True, seed=0), {**state, key: junk})
        except DataLoaderError as error:
            assert "damaged" in str(error) or key in ("seed", "world", "digest"), (key, error)
        else:
            assert found == rest, key


def test_a_count_that_cannot_be():
    state, _ = stopped(Loader(range(8), 2))
    for changes in ({"samples": 7}, {"batches": 99}):
        with pytest.raises(DataLoaderError, match="damaged"):
            Loader(range(8), 2).load_state_dict(state | changes)


def test_another_list_or_split_is_refused_and_a_moved_one_is_not(index, tmp_path_factory):
    def loader(file, rows=range(8)):
        images = ImageListDataset(file, transform=Preprocess(4))
        return DataLoader(Subset(images, rows), 2, collate_fn=lambda b: torch.tensor(len(b)))

    state, _ = stopped(loader(index))
    moved = shutil.copytree(index.parent, tmp_path_factory.mktemp("moved") / "data")
    loader(moved / index.name).load_state_dict(state)
    with pytest.raises(ValueError, match="another image list or split"):
        loader(index, range(2, 10)).load_state_dict(state)
    index.write_text("".join(index.read_text().splitlines(True)[::-1]))
    with pytest.raises(ValueError, match="another image list"):
        loader(index).load_state_dict(state)


def test_a_stored_digest_still_fits_its_list(index):
    state = json.loads((Path(__file__).parent / "data/version-1-images.json").read_text())
    loader = DataLoader(ImageListDataset(index, transform=Preprocess(4)), 2, True, seed=0)
    assert loader.state_dict()["dataset_digest"] == state["dataset_digest"]
    loader.load_state_dict(state)
    assert len(list(loader)) == 4


class Counter(dataloader.IterableDataset):
    """It is its own iterator, and never starts again."""

    at = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == 5:
            raise StopIteration
        self.at += 1
        return self.at

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Restarting(Counter):
    """It has no state until `__iter__` has made one."""

    def __iter__(self):
        self.place = {"at": 0}
        return self

    at = property(lambda self: self.place["at"], lambda self, at: self.place.update(at=at))


@pytest.mark.parametrize("kind", [Counter, Restarting])
@pytest.mark.parametrize("batches", [0, 1])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("fresh", [False, True])
def test_a_dataset_that_is_its_own_iterator(kind, batches, workers, fresh):
    state, rest = stopped(DataLoader(data := kind(), 2, num_workers=workers), batches)
    again = DataLoader(kind() if fresh else data, 2, num_workers=workers)
    assert resumed(again, state) == rest != []


def test_a_state_from_before_any_loop():
    state = (loader := DataLoader(Counter(), 5)).state_dict()
    assert values(loader) == resumed(loader, state) == [[1, 2, 3, 4, 5]]


class Passes(Counter):
    def __iter__(self):
        self.at += 1
        yield from [self.at] * 2


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_what_a_stream_keeps_between_epochs_is_there_before_the_first_batch(options):
    with DataLoader(Passes(), **options) as first, DataLoader(Passes(), **options) as second:
        list(first)
        state, rest = stopped(first, 0)
        assert resumed(second, state) == rest and rest[0] == [2]


def test_a_worker_that_had_delivered_nothing_begins_as_it_did():
    class Drawing(Made):
        def state_dict(self):
            return {"torch": torch.get_rng_state()}

        def load_state_dict(self, state):
            torch.set_rng_state(state["torch"])

    def loader():
        return DataLoader(Drawing(6, lambda i: torch.rand(())), num_workers=2)

    state, rest = stopped(loader())
    assert resumed(loader(), state) == rest


def test_the_loaders_generator_is_saved_without_shuffling_too():
    def loader():
        own = torch.Generator().manual_seed(1)
        return DataLoader(Made(2, lambda i: dataloader.rng().random()), generator=own)

    list(first := loader())
    state = copy.deepcopy(first.state_dict())
    assert resumed(loader(), state) == values(first)
