"""A resumed run is the saved one's, or is refused."""

import io
import json
import random
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

from dataloader import DataLoader, DataLoaderError, IterableDataset, Subset, get_worker_info
from tests.helpers import values

pytestmark = pytest.mark.filterwarnings("ignore:resuming reads")


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def after(loader, batches):
    with iter(loader) as running:
        list(islice(running, batches))
        return stored(loader.state_dict()), values(running)


class Shuffling(IterableDataset):
    def __init__(self, rng):
        self.rng = rng

    def __iter__(self):
        rng = self.rng() if callable(self.rng) else self.rng
        info, rows = get_worker_info(), rng.sample(range(24), 24)
        yield from rows[info.id :: info.num_workers] if info else rows


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("batches", [None, 1, 3])
def test_a_stream_that_shuffles_with_its_own_generator(options, seed, batches):
    def make():
        return DataLoader(Shuffling(random.Random(0)), 4, seed=seed, **options)

    with make() as loader, make() as again:
        earlier = [values(loader), values(loader)]
        state, rest = (
            (stored(loader.state_dict()), values(loader))
            if batches is None
            else after(loader, batches)
        )
        again.load_state_dict(state)
        assert values(again) == rest
        assert values(again) == values(loader) not in earlier


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_stream_that_shuffles_with_a_global_generator(options):
    def make():
        return DataLoader(Shuffling(lambda: random), 4, **options)

    with make() as loader, make() as again:
        values(loader)
        state, rest = after(loader, 2)
        again.load_state_dict(state)
        outside = random.getstate()
        assert values(again) == rest and random.getstate() == outside


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}])
def test_a_stream_that_shuffles_by_the_clock_is_refused(options):
    state, _ = after(DataLoader(Shuffling(random.Random), 4, **options), 2)
    (again := DataLoader(Shuffling(random.Random), 4, **options)).load_state_dict(state)
    with pytest.raises(DataLoaderError, match=r"cannot resume Shuffling.*state_dict"):
        list(again)
    again.set_epoch(1)
    assert len(list(again)) == 6


def test_an_image_folder_may_move_but_not_change(tmp_path):
    def make(name):
        return DataLoader(ImageFolder(tmp_path / name, PILToTensor()), 2)

    (tmp_path / "a/cat").mkdir(parents=True)
    for number in range(4):
        Image.new("RGB", (2, 2)).save(tmp_path / f"a/cat/{number}.png")
    next(iter(loader := make("a")))
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    make("moved").load_state_dict(loader.state_dict())
    (tmp_path / "a/cat/0.png").rename(tmp_path / "a/cat/9.png")
    with pytest.raises(ValueError, match="another image list"):
        make("a").load_state_dict(loader.state_dict())


class Listed:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return index


def listed(root="a", order=range(500), indices=range(400)):
    return DataLoader(Subset(Listed([Path(root, f"{at}.png") for at in order]), list(indices)), 100)


def test_a_users_list_or_a_split_that_differs_in_one_place_is_refused():
    state, rest = after(listed(), 1)
    (again := listed(root="/moved")).load_state_dict(state)
    assert values(again) == rest
    for other in (listed(order=[1, 0, *range(2, 500)]), listed(indices=[*range(399), 450])):
        other.load_state_dict(state)
        with pytest.raises(ValueError, match="another image list or split"):
            iter(other)


@pytest.mark.parametrize(
    "table",
    [
        np.array,
        pd.Series,
        lambda paths: pd.DataFrame({"label": 0, "path": paths}),
        lambda paths: [{"label": 0, "path": path} for path in paths],
        lambda paths: [(0, path) for path in paths],
    ],
)
def test_however_the_paths_are_kept(table):
    state, rest = after(DataLoader(Listed(table(["a", "b", "c"]))), 1)
    same, other = (DataLoader(Listed(table(list(names)))) for names in ("abc", "acb"))
    for loader in (same, other):
        loader.load_state_dict(state)
    assert values(same) == rest
    with pytest.raises(ValueError, match="another image list"):
        iter(other)


def test_between_epochs_a_program_may_choose_other_indices():
    values(loader := listed())
    (other := listed(indices=np.arange(100, 500))).load_state_dict(loader.state_dict())
    assert len(list(other)) == 4


STORED = Path(__file__).with_name("data") / "version-1-streams.json"


def stream():
    return DataLoader(Shuffling(random.Random(0)), 4, num_workers=2, seed=0)


def test_stored_states_with_the_optional_keys():
    cases = json.loads(STORED.read_text())
    for make, (state, rest) in zip((stream, listed), cases, strict=True):
        (loader := make()).load_state_dict(state)
        assert values(loader) == rest
    assert cases[0][0]["stream"]["moves"] and cases[1][0]["sample_digests"]


if __name__ == "__main__":
    values(saved := stream())
    STORED.write_text(json.dumps([after(saved, 3), after(listed(), 3)]) + "\n")
