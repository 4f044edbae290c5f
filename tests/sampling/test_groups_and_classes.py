from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dataloader import BalancedBatchSampler, DataLoader, GroupedBatchSampler, Loader, vision
from tests.helpers import values

LABELS = [0] * 30 + [1] * 9 + [2] * 2 + [3] * 7
SAMPLERS = {
    "grouped": lambda **options: GroupedBatchSampler(LABELS, 4, **options),
    "balanced": lambda **options: BalancedBatchSampler(LABELS, 2, 2, **options),
}
each_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


@given(
    groups=st.lists(st.integers(0, 3), min_size=4, max_size=40),
    size=st.integers(1, 6),
    ranks=st.integers(1, 4),
    shuffle=st.booleans(),
)
def test_each_batch_has_one_group_and_each_sample_comes(groups, size, ranks, shuffle):
    samplers = [
        GroupedBatchSampler(groups, size, shuffle=shuffle, num_replicas=ranks, rank=rank)
        for rank in range(ranks)
    ]
    shares = list(map(list, samplers))
    assert {*map(len, shares), *map(len, samplers)} == {len(shares[0])}
    batches = [batch for share in shares for batch in share]
    assert all(len(batch) <= size and len({groups[at] for at in batch}) == 1 for batch in batches)
    keys = [at for batch in batches for at in batch]
    assert set(keys) == set(range(len(groups)))
    assert len(keys) == max(len(groups), len(batches))


def test_drop_last_leaves_other_samples_out_in_each_epoch():
    sampler = GroupedBatchSampler(LABELS, 4, drop_last=True)
    epochs = [list(sampler) for _ in range(12)]
    assert all(list(map(len, epoch)) == [4] * 10 for epoch in epochs)
    seen = {at for epoch in epochs for batch in epoch for at in batch}
    assert seen == {at for at, label in enumerate(LABELS) if label != 2}


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        torch.tensor,
        lambda labels: list(torch.tensor(labels)),
        lambda labels: map(str, labels),
        lambda labels: np.array([[label, 7] for label in labels]),
    ],
)
def test_labels_may_have_any_form(convert):
    assert list(GroupedBatchSampler(convert(LABELS), 4)) == list(GroupedBatchSampler(LABELS, 4))


def test_classes_come_equally_often_and_their_samples_in_turn():
    batches = list(BalancedBatchSampler(LABELS, 3, 4, num_batches=8))
    for batch in batches:
        assert sorted(Counter(LABELS[at] for at in batch).values()) == [4, 4, 4]
        large = [at for at in batch if LABELS[at] != 2]
        assert len(large) == len(set(large))
    counts = Counter(at for batch in batches for at in batch)
    for label in range(4):
        own = [counts[at] for at, each in enumerate(LABELS) if each == label]
        assert sum(own) == 24 and max(own) - min(own) <= 1


def test_the_ranks_take_the_balanced_batches_in_turn():
    whole = list(BalancedBatchSampler(LABELS, 2, 2, num_batches=15))
    for rank in range(5):
        own = BalancedBatchSampler(LABELS, 2, 2, num_replicas=5, rank=rank)
        assert list(own) == whole[rank::5] and len(own) == 3


@each_sampler
def test_the_seed_and_the_epoch_decide_the_batches(make):
    loader = DataLoader(range(48), batch_sampler=make())
    first, second = values(loader), values(loader)
    assert list(make()) == first != second
    assert list(make(seed=1)) != first


@each_sampler
@pytest.mark.parametrize("loader", [DataLoader, Loader])
def test_it_resumes_at_the_same_or_another_number_of_ranks(make, loader):
    def build(ranks, rank):
        return loader(range(48), batch_sampler=make(num_replicas=ranks, rank=rank))

    whole = [values(build(2, rank)) for rank in (0, 1)]
    stopped = build(2, 0)
    with iter(stopped) as batches:
        list(islice(batches, 2))
    for ranks, expected in ((2, whole[0][2:]), (1, whole[0][2:] + whole[1][2:])):
        resumed = build(ranks, 0)
        resumed.load_state_dict(stopped.state_dict())
        assert sorted(values(resumed)) == sorted(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vision.GroupedBatchSampler([], 2), "groups is empty"),
        (lambda: vision.GroupedBatchSampler(3, 2), "groups must be a list"),
        (lambda: vision.GroupedBatchSampler({0: 1}, 2), "groups must be a list"),
        (lambda: vision.GroupedBatchSampler([1, {}], 2), r"groups\[1\] must be"),
        (lambda: vision.GroupedBatchSampler([1, np.nan], 2), r"groups\[1\] must be"),
        (lambda: vision.GroupedBatchSampler([1], 0), "batch_size should be"),
        (lambda: vision.GroupedBatchSampler([1], 2, drop_last=True), "leaves no batch"),
        (lambda: vision.GroupedBatchSampler([1], 2), "1 entries in groups, but the dataset has 48"),
        (lambda: vision.BalancedBatchSampler(LABELS, 5, 1), "classes_per_batch is 5"),
        (lambda: vision.BalancedBatchSampler(LABELS, 2, 0), "samples_per_class should be"),
        (lambda: vision.BalancedBatchSampler(LABELS, 2, 1, num_batches=0), "num_batches should"),
        (lambda: vision.BalancedBatchSampler([0, 1], 2, 1), "2 labels, but the dataset has 48"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(Loader(range(48), batch_sampler=make()))
