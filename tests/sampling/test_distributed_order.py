"""Samplers among several ranks: a new order for each epoch, and one order for all."""

import pickle
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

from dataloader import (
    BlockShuffleSampler,
    BucketBatchSampler,
    DataLoader,
    DataLoaderError,
    DistributedSampler,
    ShardedSampler,
)
from tests.helpers import values

SAMPLES = range(400)
KINDS = [DistributedSampler, torch.utils.data.DistributedSampler, BlockShuffleSampler]


def loader_of(kind, rank=0):
    return DataLoader(SAMPLES, 50, sampler=kind(SAMPLES, num_replicas=2, rank=rank))


def told(kind, epoch):
    (loader := loader_of(kind)).sampler.set_epoch(epoch)
    return values(loader)


@pytest.mark.parametrize("kind", KINDS)
def test_epochs_move_on_without_set_epoch(kind):
    loader = loader_of(kind)
    next(iter(loader))  # One rank alone may look at a batch.
    assert [values(loader) for _ in range(2)] == [told(kind, 0), told(kind, 1)]
    assert type(pickle.loads(pickle.dumps(loader.sampler.epoch))) is int
    copied, resumed = pickle.loads(pickle.dumps(loader)), loader_of(kind)
    resumed.load_state_dict(loader.state_dict())
    for each in (loader, copied, resumed):
        assert [values(each) for _ in range(2)] == [told(kind, 2), told(kind, 3)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("epoch", [0, 3])
def test_a_program_that_calls_set_epoch_decides_alone(kind, epoch):
    (loader := loader_of(kind)).sampler.set_epoch(epoch)
    assert values(loader) == values(loader) == told(kind, epoch)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_loader_for_each_epoch_around_one_sampler(kind):
    sampler = kind(SAMPLES, num_replicas=2, rank=0)
    found = [values(DataLoader(SAMPLES, 50, sampler=sampler)) for _ in range(3)]
    assert found == [told(kind, epoch) for epoch in range(3)]


def test_a_look_at_one_batch_takes_no_epoch_from_a_program_that_counts_late():
    loader = DataLoader(SAMPLES, 50, sampler=DistributedSampler(SAMPLES, 1, 0))
    next(iter(loader))
    first = values(loader)
    loader.sampler.set_epoch(1)
    assert values(loader) != first


def test_two_loaders_of_one_sampler_stay_in_step():
    first = loader_of(torch.utils.data.DistributedSampler)
    second = DataLoader(SAMPLES, 50, sampler=first.sampler)
    epochs = [[values(pair) for pair in zip(first, second, strict=True)] for _ in range(3)]
    assert all(a == b for epoch in epochs for a, b in epoch) and epochs[0] != epochs[1] != epochs[2]


@pytest.mark.parametrize("count", [6, 12])
def test_lengths_that_do_not_fit_the_dataset(count):
    buckets = BucketBatchSampler([5] * count, 2)
    orders = [{"batch_sampler": each} for each in (buckets, ShardedSampler(buckets))]
    for order in (*orders, {"sampler": BlockShuffleSampler(range(count))}):
        with pytest.raises(ValueError, match="lengths"):
            iter(DataLoader(range(10), **order))


class Own:
    def __init__(self, order):
        self.order, self.rows = order, {"all": list(range(40))}

    def __len__(self):
        return 40

    def __iter__(self):
        self.order(self.rows["all"])
        return iter(self.rows["all"])


def test_without_a_process_group_an_order_that_does_not_repeat_is_refused():
    shares = [list(ShardedSampler(Own(random.shuffle), 2, rank)) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(40))
    unseeded = Own(lambda rows: np.random.default_rng().shuffle(rows))
    with pytest.raises(DataLoaderError, match="order of Own differs between the ranks"):
        list(ShardedSampler(unseeded, 2, 0))


RANK = """
    import sys, torch, dataloader as d
    rank = int(sys.argv[1])
    torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)

    class BySet:
        def __len__(self): return 40
        def __iter__(self): return map(int, set(map(str, range(40))))

    for size, make in enumerate([
        lambda rows: d.DistributedSampler(rows),
        lambda rows: d.DistributedSampler(rows, shuffle=False, seed=rank),
        lambda rows: d.ShardedSampler(d.RandomSampler(rows)),
        lambda rows: torch.utils.data.DistributedSampler(rows, seed=rank),
        lambda rows: d.BlockShuffleSampler(rows, seed=rank),
        lambda rows: d.ShardedSampler(BySet()),
    ], 50):
        if rank:
            torch.distributed.barrier()
        try:
            print(bool(list(d.DataLoader(range(size), sampler=make(range(size))))), end=" ")
        except d.DataLoaderError as error:
            print("differs between the ranks" in str(error) and "refused", end=" ")
        if not rank:
            torch.distributed.barrier()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


def test_in_a_process_group_the_ranks_orders_are_compared(tmp_path, monkeypatch):
    ranks = []
    for rank in "01":
        monkeypatch.setenv("PYTHONHASHSEED", rank)
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        words = [sys.executable, "-c", textwrap.dedent(RANK), rank, (tmp_path / "store").as_uri()]
        ranks.append(subprocess.Popen(words, stdout=subprocess.PIPE, text=True))
    said = [each.communicate(timeout=100)[0].splitlines()[-1].split() for each in ranks]
    assert said == [["True"] * 6, ["True"] * 3 + ["refused"] * 3]
