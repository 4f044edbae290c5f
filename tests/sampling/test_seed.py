import random

import numpy as np
import pytest
import torch
from torchvision import transforms as t

import dataloader
from dataloader import DataLoader, DistributedSampler, ImageListDataset, Loader, Preprocess
from tests.helpers import values

SETTINGS = [
    {"num_workers": 1},
    {"num_workers": 3},
    {"num_workers": 2, "persistent_workers": True},
    {"batch_transform": lambda batch: batch},
]


class Noisy:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        draws = random.random(), np.random.rand(), torch.rand(1).item(), dataloader.rng().random()
        return np.array([index, *draws])


def epochs(loader, count=2):
    return [values(loader) for _ in range(count)]


def mixed(samples):
    return np.stack(samples) + random.random() + dataloader.rng().random()


@pytest.mark.parametrize("front", [DataLoader, Loader])
@pytest.mark.parametrize("collate_fn", [None, mixed])
def test_the_same_batches_with_any_workers(front, collate_fn):
    def run(seed=3, **options):
        return epochs(front(Noisy(), 3, True, collate_fn=collate_fn, seed=seed, **options))

    expected = run()
    assert all(run(**options) == expected for options in SETTINGS)
    draws = np.array([row for epoch in expected + run(4) for batch in epoch for row in batch])
    assert len(np.unique(draws[:, 1:])) == 160
    assert (draws[:10, 0].round() != draws[10:20, 0].round()).any()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_loops_generators_are_left_alone(num_workers):
    class Shuffler:
        def __iter__(self):
            return (random.randrange(10) for _ in range(10))

    def draws(**options):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        batches = DataLoader(Noisy(), 2, num_workers=num_workers, seed=1, **options)
        steps = batches if options else range(5)
        return [(random.random(), np.random.rand(), torch.rand(1).item()) for _ in steps]

    assert draws(shuffle=True) == draws(sampler=Shuffler()) == draws()


@pytest.mark.parametrize(
    "transform",
    [
        Preprocess(8, crop="random_resized", flip=0.5),
        t.Compose([t.RandomResizedCrop(8), t.RandomHorizontalFlip(), t.ToTensor()]),
    ],
)
def test_images_on_every_backend_and_path(index, transform):
    def run(**options):
        loader = DataLoader(
            ImageListDataset(index, transform=transform), 4, True, seed=0, **options
        )
        return [x.tolist() for _ in range(2) for x, _ in loader]

    plain = {"collate_fn": lambda samples: dataloader.default_collate(samples)}
    process = {"num_workers": 2, "backend": "process"}
    assert run() == run(num_workers=3) == run(**process) == run(**plain) == run(**plain, **process)


def test_set_epoch_on_the_loader_or_its_sampler_and_cycle():
    def make():
        return DataLoader(Noisy(), 5, True, seed=0)

    expected, first, second = epochs(make(), 4), make(), make()
    first.set_epoch(2)
    second.sampler.set_epoch(2)
    assert epochs(first) == epochs(second) == expected[2:]
    with make().cycle() as batches:
        assert [values([next(batches), next(batches)]) for _ in range(4)] == expected


def test_ranks_differ_but_share_a_distributed_order(monkeypatch):
    def rank(number):
        return DataLoader(Noisy(), 5, sampler=DistributedSampler(range(10), 2, number), seed=0)

    rows = np.array([epochs(rank(0)), epochs(rank(1))])[:, :, 0]
    assert sorted(rows[:, 1, :, 0].ravel()) == list(range(10))
    assert len(np.unique(rows[..., 1:])) == 80 and (rows[0, 0, :, 0] != rows[0, 1, :, 0]).any()
    alone = epochs(DataLoader(Noisy(), 5, True, seed=0))
    monkeypatch.setenv("RANK", "1")
    assert epochs(DataLoader(Noisy(), 5, True, seed=0)) != alone


def test_a_generator_that_workers_would_copy_is_named():
    dataset = Noisy()
    dataset.transform = t.Compose([Noisy()])
    dataset.transform.transforms[0].rng = np.random.default_rng()
    list(DataLoader(dataset))
    with pytest.warns(UserWarning, match=r"Noisy\.transform\.transforms\.0\.rng") as caught:
        iter(Loader(dataset, num_workers=2))
    assert caught[0].filename == __file__


def test_mistakes():
    with pytest.raises(ValueError, match="seed must be"):
        Loader([1], seed=1.5)
    with pytest.raises(ValueError, match="either seed or generator"):
        DataLoader([1], seed=1, generator=torch.Generator())


@pytest.mark.parametrize("size", [0, 1, 7, 9])
def test_without_padding_each_sample_comes_once(size):
    ranks = [DistributedSampler(range(size), 3, rank, pad=False) for rank in range(3)]
    assert sorted(key for rank in ranks for key in rank) == list(range(size))
    assert [len(rank) for rank in ranks] == [len(list(rank)) for rank in ranks]
