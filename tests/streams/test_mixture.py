import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dataloader
from dataloader import (
    DataLoader,
    DataLoaderError,
    DistributedSampler,
    ImageListDataset,
    Loader,
    MixedDataset,
    Preprocess,
    ShardedStream,
    vision,
)
from dataloader.streams.weights import Weights, shuffled
from tests.helpers import Holder
from tests.streams import sources
from tests.streams.sources import everything, files, flat, stopped_and_resumed


def parts(*lengths):
    return [list(each()) for each in files(*lengths)]


def shares(samples):
    return Counter(sample // 1000 for sample in samples)


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=9).filter(any))
def test_every_stretch_of_draws_has_the_right_shares(weights):
    counts = [0] * len(weights)
    draws = Weights(weights)
    for number in range(200):
        part, earlier = draws.draw(number)
        assert earlier == counts[part] and weights[part] > 0
        counts[part] += 1
        assert abs(counts[part] - (number + 1) * (weights[part] / sum(weights))) < 2


@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 1000])
def test_each_seed_gives_a_permutation(size):
    assert sorted(shuffled(index, size, 2**62 + 7) for index in range(size)) == list(range(size))


def test_the_permutations_favour_no_place():
    firsts = Counter(shuffled(0, 10, seed * 2**40 + seed) for seed in range(5000))
    assert all(420 < firsts[place] < 580 for place in range(10))


def test_each_dataset_is_gone_through_before_it_starts_again():
    loader = Loader(MixedDataset(parts(100, 7), [0.8, 0.2], length=25), 4)
    epochs = [flat(loader) for _ in range(7)]
    assert all(shares(epoch) == {0: 20, 1: 5} for epoch in epochs)
    drawn = [sample for epoch in epochs for sample in epoch]
    large = [sample for sample in drawn if sample < 1000]
    small = [sample for sample in drawn if sample >= 1000]
    assert large[:100] != sorted(large[:100]) == list(range(100))
    laps = [tuple(small[at : at + 7]) for at in range(0, 35, 7)]
    assert all(len(set(lap)) == 7 for lap in laps) and len(set(laps)) > 1


def test_a_mixture_within_a_mixture_carries_on_too():
    inner = MixedDataset(parts(20, 20), [1, 1])
    loader = Loader(MixedDataset([inner, [5000]], [1, 1], length=20), 4)
    drawn = [sample for _ in range(4) for sample in flat(loader) if sample < 5000]
    assert sorted(drawn) == everything(20, 20)


@pytest.mark.parametrize("wrap", [lambda mixture: mixture, Holder])
@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "backend": "thread"},
    ],
)
def test_workers_change_no_sample(wrap, options):
    def make(**options):
        mixture = MixedDataset(parts(50, 7), [3, 1], length=20)
        return DataLoader(wrap(mixture), 4, shuffle=True, seed=1, **options)

    plain = make()
    expected = [flat(plain) for _ in range(3)]
    with make(**options) as loader:
        assert [flat(loader) for _ in range(3)] == expected
    with make(**options) as loader, loader.cycle() as batches:
        assert flat(islice(batches, 15)) == [sample for epoch in expected for sample in epoch]


def test_a_new_loader_for_each_epoch_carries_on():
    mixture = MixedDataset(parts(30), [1], length=10)
    drawn = [sample for _ in range(3) for sample in flat(DataLoader(mixture, 5, shuffle=True))]
    assert sorted(drawn) == everything(30)


@pytest.mark.parametrize("seed", [None, 2])
def test_it_resumes_at_another_number_of_workers(seed):
    workers = iter([0, 0, 2])

    def make():
        mixture = MixedDataset(parts(50, 7), [3, 1], length=20)
        return DataLoader(mixture, 4, num_workers=next(workers), shuffle=bool(seed), seed=seed)

    loader = make()
    assert [flat(loader) for _ in range(3)] == stopped_and_resumed(make, 2, epochs=3)


@pytest.mark.parametrize("tells", [False, True])
def test_ranks_share_one_mixture_out(tells):
    drawn = []
    for rank in (0, 1):
        mixture = MixedDataset(parts(30, 10), [3, 1], length=20)
        loader = DataLoader(mixture, 5, sampler=DistributedSampler(mixture, 2, rank))
        if rank:
            next(iter(loader))
        for epoch in range(2):
            if tells:
                loader.sampler.set_epoch(epoch)
            drawn += flat(loader)
    assert sorted(drawn) == everything(30, 10)


def test_a_state_of_other_weights_is_refused():
    state = Loader(MixedDataset(parts(9, 9), [1, 1]), 2).state_dict()
    with pytest.raises(DataLoaderError, match=r"weights=\[1.0, 2.0\]"):
        Loader(MixedDataset(parts(9, 9), [1, 2]), 2).load_state_dict(state)


@pytest.mark.parametrize(
    ("loader", "images", "mix"),
    [(DataLoader, ImageListDataset, MixedDataset), (Loader, vision.ImageList, vision.MixedDataset)],
)
def test_images_keep_the_tuned_path_and_the_cache(loader, images, mix, index):
    both = [images(index, transform=Preprocess(8), cache="memory") for _ in range(2)]
    mixture = mix(both, [1, 3])
    tuned = loader(mixture, 5, num_workers=2)
    plain = loader(Holder(mixture), 5)
    for epoch in range(3):
        plain.set_epoch(epoch)
        tuned.set_epoch(epoch)
        for ours, theirs in zip(tuned, plain, strict=True):
            assert all(map(np.array_equal, ours, theirs))
    stats = tuned.stats()
    assert (stats.path, stats.backend, stats.cached_share) == ("tuned", "thread", 1)


def test_it_cannot_be_split():
    with pytest.raises(ValueError, match="Split each dataset first"):
        dataloader.random_split(MixedDataset(parts(9), [1]), [0.5, 0.5])
    first, _ = torch.utils.data.random_split(MixedDataset(parts(8), [1]), [4, 4])
    with pytest.raises(ValueError, match="Split each dataset first"):
        iter(DataLoader(first))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_sampler": dataloader.GroupedBatchSampler([0, 0, 1, 1], 2)},
        {"sampler": dataloader.SubsetRandomSampler([0, 1])},
        {"sampler": dataloader.ShardedSampler(dataloader.WeightedRandomSampler([1, 1, 5, 5], 4))},
    ],
)
def test_a_sampler_that_knows_the_samples_by_index_is_refused(options):
    with pytest.raises(ValueError, match="cannot choose from a MixedDataset"):
        iter(DataLoader(MixedDataset(parts(2, 2), [1, 1]), **options))


def test_a_dataset_without_weight_adds_no_length():
    assert sorted(MixedDataset(parts(3, 50), [1, 0])) == everything(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"datasets": []}, "datasets is empty"),
        ({"datasets": iter([[1], [2]])}, "datasets must be a list"),
        ({"datasets": [[1], []]}, r"datasets\[1\] is empty"),
        ({"datasets": [[1], 5]}, r"datasets\[1\] is a"),
        ({"datasets": [[1], iter([1])]}, r"datasets\[1\] .* only once"),
        ({"datasets": [[1], ShardedStream([[]])]}, r"datasets\[1\] has no samples"),
        ({"weights": [1]}, "weights has 1 numbers"),
        ({"weights": 1}, "weights must be a list"),
        ({"weights": [1, -1]}, r"weights\[1\] must be"),
        ({"weights": [1, float("nan")]}, r"weights\[1\] must be"),
        ({"weights": [0, 0]}, "weights are all 0"),
        ({"length": 0}, "length must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError, DataLoaderError), match=message):
        list(MixedDataset(**{"datasets": [[1], [2]], "weights": [1, 1], "length": 4, **arguments}))


class Plain(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(7000, 7006))


def streams(length=None, shuffle=4, **ranks):
    large = ShardedStream(files(20, 20, 20, 20), shuffle=shuffle, **ranks)
    return MixedDataset([large, list(range(9000, 9006))], [2, 1], length=length)


@pytest.mark.parametrize("workers", [0, 2])
def test_streams_mix_until_each_has_ended(workers):
    mixture = MixedDataset([ShardedStream(files(90, 90)), Plain(), [9000], []], [6, 3, 1, 0])
    assert isinstance(mixture, torch.utils.data.IterableDataset)
    drawn = flat(DataLoader(mixture, 4, num_workers=workers))
    assert sorted(sample for sample in drawn if sample < 7000) == everything(90, 90)
    assert abs(shares(drawn)[7] / len(drawn) - 0.3) < 0.01
    assert abs(shares(drawn)[9] / len(drawn) - 0.1) < 0.01
    assert set(drawn) >= {*range(7000, 7006)}


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_streams_carry_on_across_epochs(options):
    with DataLoader(streams(length=24), 3, **options) as loader:
        epochs = [flat(loader) for _ in range(5)]
        assert len(loader) == 8 and set(map(len, epochs)) == {24}
        drawn = [sample for epoch in epochs for sample in epoch]
        assert sorted(sample for sample in drawn if sample < 9000) == everything(20, 20, 20, 20)
        loader.set_epoch(3)
        assert flat(loader) == epochs[3]
    with DataLoader(streams(length=24), 3, **options) as loader, loader.cycle() as batches:
        assert flat(islice(batches, 40)) == drawn


@pytest.mark.parametrize(("count", "ranks"), [(3, 1), (1, 2), (5, 2)])
def test_equal_files_that_do_not_go_round_are_gone_through_without_repeats(count, ranks):
    drawn = []
    for rank in range(ranks):
        stream = ShardedStream(files(*[20] * count), shuffle=3, num_replicas=ranks, rank=rank)
        drawn += flat(DataLoader(MixedDataset([stream], [1], length=20 * count), 5, num_workers=2))
    assert sorted(drawn) == everything(*[20] * count)


def test_streams_that_carry_on_need_the_same_workers_between_epochs_too():
    loader = DataLoader(streams(length=24), 3, num_workers=2)
    list(loader)
    with pytest.raises(DataLoaderError, match="num_workers must be 2 again"):
        DataLoader(streams(length=24), 3).load_state_dict(loader.state_dict())


def test_a_later_epoch_does_not_read_the_earlier_ones_again():
    loader = Loader(streams(length=30, shuffle=0), 3)
    for _ in range(3):
        list(loader)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = Loader(streams(length=30, shuffle=0), 3)
    resumed.load_state_dict(state)
    sources.opened.clear()
    assert flat(loader) == flat(resumed)
    assert 0 not in sources.opened and 1 not in sources.opened


def test_an_epoch_that_was_left_early_is_carried_on_from_there():
    loader = DataLoader(streams(length=10**12), 3, num_workers=2)
    drawn = [sample for _ in range(4) for sample in flat(islice(loader, 3)) if sample < 9000]
    assert len(drawn) == len(set(drawn)) == 24


@pytest.mark.parametrize("length", [None, 40])
@pytest.mark.parametrize("workers", [0, 2])
def test_mixed_streams_resume_exactly(length, workers):
    def make():
        return DataLoader(streams(length, num_replicas=2, rank=1), 3, num_workers=workers)

    loader = make()
    expected = [flat(loader) for _ in range(3)]
    for stop in (0, 1, 4, 7):
        assert stopped_and_resumed(make, stop, epochs=3) == expected


@pytest.mark.parametrize("length", [None, 41])
def test_ranks_get_equally_many_batches_of_mixed_streams(length):
    def make(rank):
        uneven = ShardedStream(files(31, 2, 0, 17, 9), shuffle=3, num_replicas=3, rank=rank)
        mixture = MixedDataset([uneven, [9000, 9001]], [2, 1], length=length)
        return DataLoader(mixture, 4, num_workers=2)

    loaders = [make(rank) for rank in range(3)]
    for _ in range(2):
        assert len({tuple(map(len, loader)) for loader in loaders}) == 1


def test_among_ranks_a_plain_stream_has_to_say_whether_it_is_shared_out():
    mixture = MixedDataset([ShardedStream(files(4), num_replicas=2, rank=0), Plain()], [1, 1])
    with pytest.raises(ValueError, match=r"datasets\[1\] may or may not take its own rank's"):
        iter(mixture)
