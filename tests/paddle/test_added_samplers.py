"""The samplers that Paddle lacks, in its front, in its own loader and in the NumPy loader."""

from itertools import islice

import numpy as np
import paddle
import pytest

from dataloader import Loader
from dataloader import paddle as ours
from tests.helpers import run_python, values
from tests.paddle.reference import apart

SIZE = 24
LENGTHS = [n * 7 % 23 + 1 for n in range(SIZE)]


class Keys(paddle.io.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return np.int64(index)


def batched(home, keys):
    return home.BatchSampler(sampler=keys, batch_size=3)


def weighted(home):
    return home.WeightedRandomSampler(np.arange(1.0, SIZE + 1), SIZE, replacement=False)


ORDERS = {
    "keys": lambda rank: batched(ours, ours.ShardedSampler(weighted(ours), 2, rank)),
    "Paddle's keys": lambda rank: batched(
        paddle.io, ours.ShardedSampler(weighted(paddle.io), 2, rank)
    ),
    "batches": lambda rank: ours.ShardedSampler(
        paddle.io.BatchSampler(Keys(), shuffle=True, batch_size=3), 2, rank
    ),
    "buckets": lambda rank: ours.BucketBatchSampler(LENGTHS, 3, num_replicas=2, rank=rank),
    "groups": lambda rank: ours.GroupedBatchSampler([0, 1] * 12, 3, num_replicas=2, rank=rank),
    "classes": lambda rank: ours.BalancedBatchSampler([0, 1] * 12, 2, 1, num_replicas=2, rank=rank),
    "tokens": lambda rank: ours.BucketBatchSampler(LENGTHS, None, 50, num_replicas=2, rank=rank),
}


def make(kind, order, rank, **options):
    np.random.seed()  # Each rank has other numbers.
    return kind(Keys(), batch_sampler=ORDERS[order](rank), **options)


@pytest.mark.parametrize("kind", [ours.DataLoader, Loader])
@pytest.mark.parametrize("order", ORDERS)
def test_two_ranks_split_each_epoch_and_resume(kind, order):
    loaders = [make(kind, order, rank) for rank in (0, 1)]
    epochs = [[values(loader) for loader in loaders] for _ in range(2)]
    for shares in epochs:
        assert [len(share) for share in shares] == [len(loaders[0])] * 2
        assert sorted(key for share in shares for b in share for key in b) == list(range(SIZE))
    assert epochs[0] != epochs[1]
    with iter(stopped := make(kind, order, 1)) as batches:
        list(islice(batches, 2))
    resumed = make(kind, order, 1, num_workers="auto")
    resumed.load_state_dict(stopped.state_dict())
    assert [values(resumed), values(resumed)] == [epochs[0][1][2:], epochs[1][1]]


@pytest.mark.parametrize("order", ORDERS)
def test_paddles_own_loader_takes_them(order):
    theirs = apart(lambda: values(make(paddle.io.DataLoader, order, 1)))
    assert theirs == values(make(ours.DataLoader, order, 1))


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("order", ["batches", "tokens"])
def test_fit_takes_them(order):
    seen = []

    def collate(keys):
        seen.append(list(keys))
        return [np.float32(keys)[:, None] / SIZE] * 2

    model = paddle.Model(net := paddle.nn.Linear(1, 1))
    model.prepare(paddle.optimizer.SGD(0.1, parameters=net.parameters()), paddle.nn.MSELoss())
    model.fit(make(ours.DataLoader, order, 0, collate_fn=collate), epochs=2, verbose=0)
    plain = make(ours.DataLoader, order, 0)
    assert seen == values(plain) + values(plain)


def test_they_find_paddles_ranks_and_need_no_torch():
    done = run_python(
        """
        import os, sys
        os.environ.update(PADDLE_TRAINER_ID="1", PADDLE_TRAINERS_NUM="2")
        from dataloader.paddle import BucketBatchSampler, ShardedSampler
        assert list(ShardedSampler(range(4))) == [1, 3]
        assert list(BucketBatchSampler([4, 3, 2, 1], 2, shuffle=False)) == [[2, 3]]
        assert "torch" not in sys.modules
        """
    )
    assert done.returncode == 0, done.stderr


def test_a_sampler_whose_length_fails():
    weighted = paddle.io.WeightedRandomSampler([1.0] * 6, 6, False)
    shares = [list(iter(ours.ShardedSampler(weighted, 2, rank))) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(6))


def test_a_misspelt_auto():
    with pytest.raises(ValueError, match="or 'auto', not 'Auto'"):
        ours.DataLoader(Keys(), num_workers="Auto")
