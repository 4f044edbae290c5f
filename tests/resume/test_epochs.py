"""Who decides the epoch, and samplers that carry something from one to the next."""

import random
from itertools import islice

import numpy as np
import pytest
import torch

from dataloader import BatchSampler, DataLoader, DataLoaderError, DistributedSampler, Loader
from dataloader import paddle as front
from tests.helpers import Numbers, needs_paddle, raises, values
from tests.resume.test_resume import stop_after, stored

KINDS = [DistributedSampler, torch.utils.data.DistributedSampler]


def share(kind, epoch, rank=0):
    (sampler := kind(range(12), 2, rank)).set_epoch(epoch)
    return np.reshape(list(sampler), (3, 2)).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tells", [True, False])
def test_a_look_at_one_batch_does_not_part_the_ranks(kind, tells):
    loader = DataLoader(range(12), 2, sampler=kind(range(12), 2, 0), seed=0)
    next(iter(loader))
    for epoch in range(3):
        if tells:
            loader.sampler.set_epoch(epoch)
        assert values(islice(loader, 3)) == share(kind, epoch)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": KINDS[0](range(12), 2, 0)}])
def test_the_same_epoch_can_be_asked_for_again(options):
    loader = DataLoader(range(12), 2, seed=0, **options)
    first = values(loader)
    loader.sampler.set_epoch(0)
    assert values(loader) == first != values(loader)


def test_two_loaders_with_one_sampler_move_on():
    sampler = DistributedSampler(range(12), 2, 0)
    loaders = [DataLoader(range(12), 2, sampler=sampler, seed=0) for _ in range(2)]
    for epoch in range(3):
        assert [values(loader) for loader in loaders] == [share(DistributedSampler, epoch)] * 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [None, 0])
def test_a_sampler_inside_a_batch_sampler_is_heard(kind, seed):
    def make():
        batches = BatchSampler(kind(range(12), 2, 0), 2, False)
        return DataLoader(range(12), batch_sampler=batches, seed=seed)

    _, state = stop_after(make(), 3)
    (loader := make()).load_state_dict(state)
    for epoch in (1, 5):
        loader.batch_sampler.sampler.set_epoch(epoch)
        assert values(loader) == share(kind, epoch)


class Eager:
    """Moves its epoch on in `iter`."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(12).reshape(6, 2).tolist())


def paddles():
    return front.DistributedBatchSampler(range(12), 2, 2, 1, shuffle=True)


@pytest.mark.parametrize("order", [Eager, pytest.param(paddles, marks=needs_paddle)])
def test_a_sampler_that_counts_its_epochs_resumes_again_and_again(order):
    def make():
        return Loader(range(12), batch_sampler=order(), seed=0)

    seen, state, unbroken = [], {}, make()
    for batches in (1, 1, 9):
        (loader := make()).load_state_dict(state)
        more, state = stop_after(loader, batches)
        seen += more
    assert (seen, values(loader)) == (values(unbroken), values(unbroken))


class Rewinding:
    """Starts over, with another order, once it has seen its end."""

    def __init__(self, size):
        self.size, self.at, self.lap = size, 0, 0

    def __len__(self):
        return self.size

    def __iter__(self):
        while self.at < self.size:
            self.at += 1
            yield self.key((self.at + self.lap) % self.size)
        self.at, self.lap = 0, self.lap + 1

    def key(self, number):
        return number

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class Buckets(Rewinding):
    batch_size = 2

    def key(self, number):
        return [number] if number == 2 else [number, number + 5]


class Skipping(DistributedSampler):
    """Passes over a loaded count once, and stays at its end otherwise."""

    given = skip = 0

    def __iter__(self):
        self.given, self.skip = self.skip, 0
        for key in islice(super().__iter__(), self.given, None):
            self.given += 1
            yield key

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.skip = state["given"]


@pytest.mark.filterwarnings("ignore:replaced sample")
@pytest.mark.parametrize("stop", [1, 2, 3, 4])
@pytest.mark.parametrize("finishes", [True, False])
@pytest.mark.parametrize(
    "order",
    [
        lambda: {"batch_size": 2, "sampler": Rewinding(5)},
        lambda: {"batch_size": 2, "sampler": Rewinding(6)},
        lambda: {"batch_size": 2, "sampler": Skipping(range(10), 2, 0)},
        lambda: {"batch_size": 2, "sampler": Skipping(range(12), 2, 0)},
        lambda: {"batch_sampler": Buckets(3)},
        lambda: {"sampler": Rewinding(3), "on_error": "replace"},
    ],
)
def test_samplers_with_a_state_lose_nothing(order, stop, finishes):
    def make():
        hooks = {0: raises(KeyError)} if "on_error" in order() else {}
        return Loader(Numbers(12, hooks), seed=0, **order())

    unbroken, loader = make(), make()
    seen, state = stop_after(make(), stop)
    loader.load_state_dict(state)
    if stop < 3 or (finishes and stop == 3):
        seen += values(loader)
    else:
        loader.set_epoch(1)
    assert [seen, values(loader), values(loader)] == [values(unbroken) for _ in range(3)]


class Reversed(DistributedSampler):
    def __iter__(self):
        order = random.Random(self.epoch).sample(range(12), 12)
        return iter(order[::-1][self.rank :: self.num_replicas])


class Blocks(DistributedSampler):
    def __iter__(self):
        return iter(range(self.rank * self.num_samples, (self.rank + 1) * self.num_samples))


def resized(kind, **options):
    def make(world, rank, **options):
        return DataLoader(range(12), sampler=kind(range(12), world, rank, **options), seed=0)

    stops = [stop_after(make(2, rank), 3) for rank in range(2)]
    keys = [key for seen, _ in stops for key in seen]
    for rank in range(3):
        (loader := make(3, rank, **options)).load_state_dict(stops[0][1])
        keys += values(loader)
    return sorted(np.ravel(keys))


def test_another_number_of_ranks_is_exact_or_refused():
    assert resized(Reversed) == list(range(12))
    with pytest.raises(DataLoaderError, match="another number of ranks than 2"):
        resized(Blocks)
    with pytest.raises(DataLoaderError, match="number of ranks must be 2"):
        resized(Skipping)
    with pytest.raises(DataLoaderError, match="sampler's seed was 0, and is now 1"):
        resized(DistributedSampler, seed=1)


class Staged:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return 10 * self.epoch + index


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_the_datasets_epoch_reaches_workers_and_checkpoints(workers):
    with Loader(Staged(), **workers) as loader:
        for epoch in range(3):
            loader.set_epoch(epoch)
            assert values(loader) == [[10 * epoch], [10 * epoch + 1]]
        state = stored(loader)
    with Loader(Staged(), **workers) as loader:
        loader.load_state_dict(state)
        assert values(loader) == [[20], [21]]


def test_a_state_reaches_an_iterator_that_has_not_begun():
    _, state = stop_after(Loader(range(3)), 2)
    batches = iter(loader := Loader(range(3)))
    loader.load_state_dict(state)
    assert values(batches) == [[2]]


@pytest.mark.parametrize(("batches", "epochs"), [(1, [0, 0, 1, 2]), (2, [0, 1, 2, 3])])
def test_loops_that_are_left_early_get_new_batches(batches, epochs):
    loader = DataLoader(range(12), 2, sampler=DistributedSampler(range(12), 2, 0), seed=0)
    for epoch in epochs:
        assert values(islice(loader, batches)) == share(DistributedSampler, epoch)[:batches]
