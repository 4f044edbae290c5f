"""`BucketBatchSampler`: its limits, its padding and its ranks."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dataloader import BucketBatchSampler, DataLoader, pad_collate

SENTENCES = np.random.default_rng(0).lognormal(3, 0.7, 30_000).astype(int) + 1


def padding(lengths, batches):
    return 1 - sum(lengths[b].sum() for b in batches) / sum(
        lengths[b].max() * len(b) for b in batches
    )


@given(
    st.lists(st.integers(0, 9) | st.integers(0, 60), max_size=90),
    st.sampled_from([(1, None), (7, None), (None, 60), (None, 200), (5, 120)]),
    st.integers(1, 6),
    st.booleans(),
    st.booleans(),
)
def test_limits_hold_and_counts_are_equal(lengths, limits, ranks, shuffle, drop_last):
    options = {"shuffle": shuffle, "drop_last": drop_last, "num_replicas": ranks}
    samplers = [BucketBatchSampler(lengths, *limits, rank=n, **options) for n in range(ranks)]
    size, tokens, count = *limits, len(samplers[0])
    for epoch in range(3):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        shares = list(map(list, samplers))
        assert {len(each) for each in (*shares, *samplers)} == {count}
        batches = [batch for share in shares for batch in share]
        for batch in batches:
            assert 0 < len(batch) <= (size or 90)
            assert len(batch) * max(lengths[key] for key in batch) <= (tokens or 1e9)
        seen = Counter(key for batch in batches for key in batch)
        if not drop_last:
            assert set(seen) == set(range(len(lengths)))
            assert seen.total() == max(len(lengths), len(batches))
        else:
            assert set(seen.values()) <= {1}
            assert tokens or seen.total() == len(lengths) // (size * ranks) * size * ranks


@pytest.mark.parametrize("limits", [(32, None), (None, 2048)])
@pytest.mark.parametrize("lengths", [SENTENCES, SENTENCES + np.linspace(0, 1, 30_000)])
def test_little_padding_and_other_batches_in_each_epoch(lengths, limits):
    sampler = BucketBatchSampler(lengths, *limits)
    first, second = list(sampler), list(sampler)
    assert max(padding(lengths, first), padding(lengths, second)) < 0.05
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 100
    longest = [lengths[batch].max() for batch in first]
    assert abs(np.corrcoef(longest, np.arange(len(first)))[0, 1]) < 0.15
    assert limits[0] or lengths.sum() / (len(first) * limits[1]) > 0.9


def test_few_samples_of_unlike_lengths_still_change_their_batches():
    sampler = BucketBatchSampler(1.5 ** np.arange(48), 8)
    assert len({frozenset(map(frozenset, sampler)) for _ in range(10)}) == 10


def test_drop_last_leaves_out_other_samples_each_time():
    for limits in ((8, None), (None, 400)):
        seen = set()
        for epoch, rank in np.ndindex(9, 3):
            sampler = BucketBatchSampler(
                range(99), *limits, drop_last=True, num_replicas=3, rank=rank
            )
            sampler.set_epoch(epoch)
            seen.update(*sampler)
        assert len(seen) == 99


def test_the_ranks_of_a_step_have_batches_alike():
    shares = [BucketBatchSampler(SENTENCES, 32, num_replicas=4, rank=n) for n in (0, 3)]
    ratios = [SENTENCES[a].max() / SENTENCES[b].max() for a, b in zip(*shares, strict=True)]
    assert np.median(ratios) < 1.05


def test_without_shuffle_the_longest_come_first():
    sampler = BucketBatchSampler(torch.tensor([2, 9, 1, 5, 2]), max_tokens=10, shuffle=False)
    assert list(sampler) == list(sampler) == [[1], [3, 0], [4, 2]]


def test_it_pairs_with_pad_collate():
    texts = [[n] * n for n in (1, 5, 2, 6)]
    sampler = BucketBatchSampler(map(len, texts), 2, shuffle=False)
    loader = DataLoader(texts, batch_sampler=sampler, collate_fn=pad_collate, num_workers=1)
    assert [lengths.tolist() for _, lengths in loader] == [[6, 5], [2, 1]]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (([1],), "needs batch_size, max_tokens or both"),
        (([1], 0), "batch_size"),
        (([1], None, float("nan")), "max_tokens must be"),
        (([1, 99, 70], None, 64), "sample 1 has the length 99.* 2 such samples.* to 99"),
        (([1, -2], 4), "sample 1 has the length -2"),
        (([1, float("nan")], 4), "sample 1 has the length nan"),
        (([[1], [1, 2]], 4), "len.sample"),
        ((["a text"], 4), "flat list of numbers"),
        (({0: 3}, 4), "this dict has"),
    ],
)
def test_bad_arguments(arguments, says):
    with pytest.raises(ValueError, match=says):
        BucketBatchSampler(*arguments)


def test_the_values_of_a_dict_and_a_negative_epoch():
    sampler = BucketBatchSampler({"a": 3, "b": 9, "c": 4}.values(), 2)
    sampler.set_epoch(-1)
    assert sorted(key for batch in sampler for key in batch) == [0, 1, 2]
