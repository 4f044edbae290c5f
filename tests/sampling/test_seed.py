import pickle
import random
import threading
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torchvision import transforms as t

import dataloader
from dataloader import (
    DataLoader,
    DistributedSampler,
    ImageListDataset,
    Loader,
    Preprocess,
    WeightedRandomSampler,
)
from tests.helpers import PATIENCE, Made, join_workers, values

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


@pytest.mark.parametrize(
    "mix_up",
    [
        lambda batch: batch + np.random.beta(1, 1) + random.random() + torch.rand(1),
        partial(lambda rng, batch: batch + rng.random(), random.Random()),
    ],
)
def test_batch_transform_repeats_and_leaves_all_other_draws_alone(mix_up):
    def run(**options):
        torch.manual_seed(0)
        loader = DataLoader(Noisy(), 2, True, seed=0, **options)
        batches, steps = zip(
            *[(b, torch.rand(1).item()) for _ in "ab" for b in loader], strict=True
        )
        return torch.stack(batches), steps

    (plain, steps), (mixed, mixed_steps) = run(), run(batch_transform=mix_up)
    shifts = (mixed - plain).flatten(1)
    assert steps == mixed_steps and torch.allclose(shifts, shifts[:, :1])
    assert len(shifts[:, 0].round(decimals=5).unique()) == 10
    assert torch.equal(run(batch_transform=mix_up, num_workers=2)[0], mixed)


def test_a_batch_transform_that_draws_only_later_is_refused_and_disturbs_no_sample():
    running, overlaps = [], []

    def later(batch):
        running.append(True)
        if batch[0] >= 3:
            torch.rand(10**5)
        running.clear()
        return batch

    data = Made(12, lambda i: overlaps.append(any(running)) or i + torch.rand(()).item())
    found = []
    with pytest.raises(RuntimeError, match=r"batch_transform draws.*dataloader\.rng"):
        found += (batch.tolist() for batch in DataLoader(data, seed=0, batch_transform=later))
    assert len(found) > 3 and found == values(DataLoader(data, seed=0))[: len(found)]
    assert not any(overlaps)


def test_a_batch_transform_that_has_timed_out_leaves_the_generators_alone(gate):
    loader = Loader([1], num_workers=1, backend="thread", timeout=0.3, seed=0)
    loader.batch_transform = lambda batch: gate() or batch
    with iter(loader) as batches, pytest.raises(TimeoutError):
        next(batches)
    random.seed(7)
    gate.opened.set()
    join_workers()
    assert random.random() == random.Random(7).random()


def test_a_batch_transform_that_draws_nothing_still_runs_ahead():
    reached = threading.Event()
    loader = Loader(range(9), seed=0, batch_transform=lambda b: (b[0] == 2 and reached.set()) or b)
    with iter(loader) as batches:
        next(batches), next(batches)
        assert reached.wait(PATIENCE)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("taken", "epoch"), [(0, 0), (1, 1), (2, 1), (3, 2), (6, 3)])
@pytest.mark.parametrize("seed", [0, None])
def test_a_loop_after_cycle_follows_the_last_epoch_that_delivered(workers, taken, epoch, seed):
    def make():
        order = {"shuffle": True} if seed == 0 else {"sampler": DistributedSampler(range(8), 1, 0)}
        return Loader(range(8), 4, num_workers=workers, seed=seed, **order)

    epoch -= seed is None and taken == 1  # For a distributed sampler, a look is no epoch.
    (expected := make()).set_epoch(epoch)
    with (loader := make()).cycle() as batches:
        assert len(list(islice(batches, taken))) == taken
    if seed == 0:
        copied = pickle.loads(pickle.dumps(loader))
        assert copied.state_dict()["epoch"] == epoch
    first = values(expected)
    expected.set_epoch(epoch + 1)
    assert [values(loader), values(loader)] == [first, values(expected)]


@pytest.mark.parametrize("replacement", [True, False])
def test_more_weights_than_torch_takes(replacement):
    weights = torch.zeros(2**24 + 2)
    weights[[0, 5, -1]] = torch.tensor([0.0, 1.0, 3.0 if replacement else 1e9])
    own = torch.Generator().manual_seed(0)
    keys = list(WeightedRandomSampler(weights, 4000 if replacement else 2, replacement, own))
    assert set(keys) == {5, 2**24 + 1}
    assert 900 < keys.count(5) < 1100 if replacement else keys[1] == 5
    with pytest.raises(ValueError, match="not negative"):
        list(WeightedRandomSampler(-weights, 1, replacement))
