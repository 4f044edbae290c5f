"""`ShardedSampler`, and what it has in common with `BucketBatchSampler` in a loader."""

import itertools
import json
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given
from hypothesis import strategies as st

import dataloader
from dataloader import BatchSampler, BucketBatchSampler, DataLoader, ShardedSampler
from dataloader.resume.checkpoint import CheckpointError
from tests.helpers import values

SIZE = 41
LENGTHS = [n * 7 % 23 + 1 for n in range(SIZE)]


class Shuffled:
    """It draws from a global generator or its own, as hand-written samplers do."""

    def __init__(self, source):
        self.source = source

    def __len__(self):
        return SIZE

    def __iter__(self):
        source = {"random": random, "numpy": np.random}.get(self.source, self.source)
        return iter(sorted(range(SIZE), key=lambda _: source.random()))


class Curriculum:
    """Its order depends on a state that lasts from one epoch to the next."""

    def __init__(self):
        self.passes = 0

    def __len__(self):
        return SIZE

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(np.arange(SIZE), self.passes * 5).tolist())

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


def weighted(home=dataloader, **options):
    return home.WeightedRandomSampler(range(1, SIZE + 1), SIZE, replacement=False, **options)


SAMPLERS = {
    "weighted": weighted,
    "torch's weighted": lambda: weighted(theirs),
    "own generator": lambda: weighted(
        generator=torch.Generator().manual_seed(random.getrandbits(32))
    ),
    "random": lambda: Shuffled("random"),
    "numpy": lambda: Shuffled("numpy"),
    "unseeded": lambda: Shuffled(np.random.default_rng()),
    "blocks": lambda: dataloader.BlockShuffleSampler(range(SIZE), 4),
    "stateful": Curriculum,
}


def upset():
    """Leaves the global generators as another rank or a new process would have them."""
    random.seed(), np.random.seed(), torch.seed()


@given(st.integers(0, 30), st.integers(1, 9), st.booleans())
def test_the_shares_are_those_of_a_distributed_sampler(size, ranks, drop_last):
    for rank in range(ranks):
        ours = ShardedSampler(range(size), ranks, rank, drop_last=drop_last)
        model = dataloader.DistributedSampler(range(size), ranks, rank, False, drop_last=drop_last)
        assert (list(ours), len(ours)) == (list(model), len(model))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_ranks_that_are_seeded_apart_still_split_one_order(kind, batched):
    def make(rank):
        inner = SAMPLERS[kind]()
        return ShardedSampler(BatchSampler(inner, 4, False) if batched else inner, 3, rank)

    samplers, epochs = list(map(make, range(3))), []
    for epoch in range(2):
        shares = []
        for sampler in samplers:
            upset()
            sampler.set_epoch(epoch)
            shares.append(list(sampler))
        assert {len(each) for each in (*shares, *samplers)} == {4 if batched else 14}
        dealt = [item for turn in zip(*shares, strict=True) for item in turn]
        assert dealt[-1] == dealt[0]
        assert sorted(np.hstack(dealt[:-1])) == list(range(SIZE))
        epochs.append(dealt)
    assert epochs[0] != epochs[1]


def test_the_weights_count_and_no_generator_is_disturbed():
    own = torch.Generator()
    before = own.get_state(), torch.get_rng_state(), random.getstate()
    inner = theirs.WeightedRandomSampler([1, 9], 4000, generator=own)
    assert 0.87 < np.mean(list(ShardedSampler(inner, 2, 1))) < 0.93
    assert own.get_state().equal(before[0]) and torch.get_rng_state().equal(before[1])
    assert random.getstate() == before[2]


def test_an_endless_sampler_and_one_that_refills_a_list():
    class Endless:
        def __iter__(self):
            batch = []
            for number in itertools.count():
                batch[:] = number, random.random()
                yield batch

    whole = list(islice(ShardedSampler(Endless()), 1500))
    assert [number for number, _ in whole] == list(range(1500))
    assert len({draw for _, draw in whole}) == 1500
    assert list(islice(ShardedSampler(Endless(), 3, 1), 500)) == whole[1::3]


def test_nothing_is_shared_out_twice(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    inner = BucketBatchSampler(LENGTHS, 7)
    assert len(ShardedSampler(inner)) == 3
    with pytest.raises(ValueError, match="DistributedSampler is shared out among 2 ranks already"):
        ShardedSampler(BatchSampler(theirs.DistributedSampler(range(9), 2, 0), 2, False))
    with pytest.raises(TypeError, match="needs a sampler"):
        ShardedSampler(5)


ORDERS = {
    **{
        f"{kind} keys": lambda *place, make=make: {
            "sampler": ShardedSampler(make(), *place),
            "batch_size": 3,
        }
        for kind, make in SAMPLERS.items()
    },
    **{
        f"{kind} batches": lambda *place, make=SAMPLERS[kind]: {
            "batch_sampler": ShardedSampler(BatchSampler(make(), 3, False), *place)
        }
        for kind in ("own generator", "stateful")
    },
    "buckets": lambda ranks, rank: {
        "batch_sampler": BucketBatchSampler(LENGTHS, 3, num_replicas=ranks, rank=rank)
    },
    "tokens": lambda ranks, rank: {
        "batch_sampler": BucketBatchSampler(LENGTHS, max_tokens=50, num_replicas=ranks, rank=rank)
    },
}


class Keys(list):
    thread_safe = True


def make_loader(kind, ranks=2, rank=1, **options):
    upset()
    return DataLoader(Keys(range(SIZE)), **ORDERS[kind](ranks, rank), **options)


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("options", [{}, {"seed": 4, "num_workers": 2}])
@pytest.mark.parametrize("place", [(1, 0), (2, 1)])
@pytest.mark.parametrize("kind", ORDERS)
def test_every_place_resumes_exactly(kind, place, options):
    loader, batches, states = make_loader(kind, *place, **options), [], []
    for epoch in range(3):
        states.append((epoch, len(batches), loader.state_dict()))
        for batch in loader:
            batches.append(batch.tolist())
            states.append((epoch, len(batches), loader.state_dict()))
    count = len(loader)
    assert len(batches) == 3 * count
    assert len({str(batches[at : at + count]) for at in (0, count, 2 * count)}) == 3
    for at, (epoch, done, state) in enumerate(states):
        if epoch < 2 and done % count in (0, 1, count - 1):
            resumed = make_loader(kind, *place, **{**options, "num_workers": at % 2 * 3})
            resumed.load_state_dict(through_json(state))
            assert [b for _ in range(epoch, 3) for b in values(resumed)] == batches[done:]


@pytest.mark.parametrize("kind", [kind for kind in ORDERS if "stateful" not in kind])
def test_other_numbers_of_ranks_finish_the_epoch(kind):
    seen, state = Counter(), {}
    for ranks, steps in ((2, 2), (3, 1), (4, None)):
        loaders = [make_loader(kind, ranks, rank) for rank in range(ranks)]
        shares = []
        for loader in loaders:
            loader.load_state_dict(state)
            shares.append(values(islice(loader, steps)))
        assert len(set(map(len, shares))) == 1
        seen.update(key for share in shares for batch in share for key in batch)
        state = loaders[-1].state_dict()
    assert set(seen) == set(range(SIZE))
    assert seen.total() - SIZE <= (9 if "batches" in kind else 3)


@pytest.mark.parametrize("kind", ["weighted keys", "own generator batches", "buckets"])
def test_every_way_to_choose_the_epoch_and_a_peek_is_none(kind):
    counting = make_loader(kind)
    epochs = [values(counting) for _ in range(3)]
    for tell in ("loader", "sampler", "own"):
        loader = make_loader(kind, num_workers=2)
        own = loader.sampler if "keys" in kind else loader.batch_sampler
        {"loader": loader, "sampler": loader.sampler, "own": own}[tell].set_epoch(1)
        assert [values(loader), values(loader)] == epochs[1:]
    next(iter(loader := make_loader(kind)))
    assert values(loader) == epochs[0]
    assert values(pickle.loads(pickle.dumps(loader))) == epochs[1]
    with make_loader(kind).cycle() as endless:
        assert values(islice(endless, 3 * len(loader))) == [b for each in epochs for b in each]


def test_a_state_of_another_sampler_is_refused():
    def loader(sampler):
        return DataLoader(range(SIZE), batch_sampler=sampler)

    state = loader(BucketBatchSampler(LENGTHS, 3)).state_dict()
    for other in (BucketBatchSampler(LENGTHS[::-1], 3), BucketBatchSampler(LENGTHS, 3, seed=1)):
        with pytest.raises(CheckpointError, match="its sampler was 'lengths"):
            loader(other).load_state_dict(state)
    with pytest.raises(CheckpointError, match="state of its own"):
        make_loader("stateful keys", 3).load_state_dict(make_loader("stateful keys").state_dict())


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_a_batch_sampler_may_refill_one_array(make):
    class Refilling:
        def __iter__(self):
            batch = make([0, 0])
            for start in range(0, 8, 2):
                batch[0], batch[1] = start, start + 1
                yield batch

    share = ShardedSampler(Refilling(), 2, 1)
    assert [list(map(int, batch)) for batch in share] == [[2, 3], [6, 7]]
