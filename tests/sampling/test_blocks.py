"""`BlockShuffleSampler`: its order, its ranks, and resuming on any number of them."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataloader import BlockShuffleSampler, ConcatDataset, DataLoader, Loader, Subset
from dataloader.core.abilities import Abilities, HasAbilities, RowGroups


class InGroups(Abilities):
    def row_groups(self):
        return self.dataset.groups


class Grouped(list, HasAbilities):
    def __init__(self, *sizes, kept=100):
        super().__init__(range(sum(sizes)))
        self.groups = RowGroups(np.cumsum(sizes), kept)

    def _loader_abilities(self):
        return InGroups(self)


@given(st.integers(0, 90), st.integers(1, 20), st.integers(1, 9), st.integers(1, 7), st.booleans())
def test_every_sample_once_and_equal_counts(size, block, mix, ranks, drop_last):
    options = {"mix": mix, "num_replicas": ranks, "drop_last": drop_last}
    samplers = [BlockShuffleSampler(range(size), block, rank=n, **options) for n in range(ranks)]
    shares = list(map(list, samplers))
    assert {len(each) for each in (*shares, *samplers)} == {
        (size + (ranks - 1) * (not drop_last)) // ranks
    }
    seen = Counter(key for share in shares for key in share)
    assert len(seen) == (size - size % ranks if drop_last else size)
    assert set(seen) <= set(range(size))


def test_a_few_blocks_at_a_time_are_each_read_in_order():
    keys = np.array(list(BlockShuffleSampler(range(1200), 10, mix=4)))
    for window in keys.reshape(-1, 40):
        assert len(blocks := set(window // 10)) == 4 < np.count_nonzero(np.diff(window // 10))
        assert all((np.diff(window[window // 10 == block]) == 1).all() for block in blocks)
    assert abs(np.corrcoef(keys, np.arange(1200))[0, 1]) < 0.3


def test_the_order_follows_the_seed_and_the_epoch():
    sampler = BlockShuffleSampler(range(99), 4)
    first, second = list(sampler), list(sampler)
    sampler.set_epoch(0)
    assert list(sampler) == first != second
    assert list(BlockShuffleSampler(range(99), 4, seed=1)) not in (first, second)
    among_two = BlockShuffleSampler(range(99), 4, num_replicas=2, rank=0)
    assert list(among_two)[:49] == list(among_two)[:49] == first[:49]


def test_the_ranks_come_from_a_launcher_that_may_start_later(monkeypatch):
    sampler = BlockShuffleSampler(range(9))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (sampler.rank, sampler.num_replicas, len(sampler)) == (2, 3, 3)
    assert len(BlockShuffleSampler(range(9), num_replicas=1)) == 9


@pytest.mark.parametrize(
    "bad", [{"block_size": 0}, {"mix": 0}, {"rank": 1}, {"num_replicas": 0}, {"seed": -1}]
)
def test_bad_arguments(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        BlockShuffleSampler(range(9), **bad)


def test_accelerate_may_not_share_a_share_out_again():
    from accelerate.data_loader import prepare_data_loader

    def prepared(process, **options):
        loader = DataLoader(range(24), 4, sampler=BlockShuffleSampler(range(24), 2, **options))
        return [
            key for batch in prepare_data_loader(loader, None, 2, process) for key in batch.tolist()
        ]

    with pytest.raises(ValueError, match="pass num_replicas=1"):
        prepared(0, num_replicas=2, rank=0)
    assert sorted(prepared(0, num_replicas=1) + prepared(1, num_replicas=1)) == list(range(24))


def test_blocks_are_whole_row_groups_even_inside_wrappers():
    group_of = np.repeat(range(6), [5, 3, 7, 4, 4, 6])
    both = ConcatDataset([Grouped(5, 3, 7), Subset(Grouped(4, 4, 6), range(13, -1, -1))])
    rows = np.array([*range(15), *range(28, 14, -1)])
    chosen = np.random.default_rng(0).permutation(29)[:25]
    for block_size in (None, 1, 9):
        keys = list(BlockShuffleSampler(Subset(both, chosen), block_size, mix=1))
        groups = group_of[rows[chosen[keys]]]
        assert sorted(keys) == list(range(25))
        assert (np.count_nonzero(np.diff(groups)) == 5) == (block_size != 9)
    assert [BlockShuffleSampler(Grouped(5, 5, kept=n)).mix for n in (2, 6, 99)] == [1, 3, 8]


@pytest.mark.parametrize("make", [DataLoader, Loader])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("steps", [0, 3, 10])
def test_one_rank_resumes_exactly_and_goes_on_shuffling(make, workers, seed, steps):
    def new(workers):
        sampler = BlockShuffleSampler(range(50), 4)
        return make(range(50), 5, sampler=sampler, num_workers=workers, seed=seed, backend="auto")

    def keys(batches):
        return [batch.tolist() for batch in batches]

    whole, stopped, resumed = new(0), new(workers), new(2 - workers)
    expected = [keys(whole) for _ in range(3)]
    assert keys(stopped) == expected[0] != expected[1] != expected[2]
    with iter(stopped) as batches:
        taken = keys(islice(batches, steps))
        resumed.load_state_dict(stopped.state_dict())
    assert [taken + keys(resumed), keys(resumed)] == expected[1:]


@given(st.integers(1, 80), st.lists(st.tuples(st.integers(1, 4), st.integers(0, 5)), max_size=3))
def test_resuming_on_other_ranks_sees_every_sample(size, worlds):
    seen, state, padding = Counter(), None, 0
    for ranks, steps in [*worlds, (3, None)]:
        loaded, counts = state, set()
        for rank in range(ranks):
            sampler = BlockShuffleSampler(range(size), 4, mix=2, num_replicas=ranks, rank=rank)
            sampler.set_epoch(0 if loaded else 2)
            loader = Loader(range(size), 3, sampler=sampler)
            if loaded:
                loader.load_state_dict(loaded)
            with iter(loader) as batches:
                taken = [key for batch in islice(batches, steps) for key in batch.tolist()]
                state = loader.state_dict()
            seen.update(taken), counts.add(len(taken))
        padding += ranks - 1
        assert len(counts) == 1
        if not state["running"]:
            break
    assert len(seen) == size and seen.total() <= size + padding


def test_from_two_ranks_to_three_every_sample_is_seen_once():
    seen, state = [], None
    for ranks, steps in ((2, 3), (3, None)):
        loaded = state
        for rank in range(ranks):
            sampler = BlockShuffleSampler(range(96), 8, num_replicas=ranks, rank=rank)
            loader = DataLoader(range(96), 4, sampler=sampler, num_workers=2)
            if loaded:
                loader.load_state_dict(loaded)
            with iter(loader) as batches:
                seen += [key for batch in islice(batches, steps) for key in batch.tolist()]
                state = loader.state_dict()
    assert sorted(seen) == list(range(96))


@pytest.mark.parametrize("other", [{"block_size": 5}, {"mix": 2}, {"seed": 1}])
def test_a_state_does_not_fit_another_order(other):
    def new(**options):
        sampler = BlockShuffleSampler(range(50), **{"block_size": 4, "rank": 0, **options})
        return Loader(range(50), 5, sampler=sampler)

    with pytest.raises(ValueError, match="its BlockShuffleSampler was '13 blocks, mix=8, seed=0'"):
        new(num_replicas=3, **other).load_state_dict(new(num_replicas=2).state_dict())
