"""Iterable datasets that never ask which worker they are in."""

import multiprocessing
import random
from itertools import islice

import pytest
import torch

from dataloader import DataLoader, DataLoaderError, IterableDataset
from tests.helpers import values


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        yield from self.make()


def flat(batches):
    return [value for batch in values(batches) for value in batch]


@pytest.mark.parametrize("size", [0, 1, 7, 100])
@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 2, "seed": 0, "batch_transform": torch.clone},
        {"num_workers": 2, "worker_init_fn": lambda _: torch.utils.data.get_worker_info().seed},
    ],
)
def test_the_batches_are_those_without_workers(size, options):
    stream = Stream(lambda: range(size))
    with DataLoader(stream, 3, **options) as loader:
        assert values(loader) == values(loader) == values(DataLoader(stream, 3))


def test_out_of_order_on_threads_and_in_a_cycle():
    stream = Stream(lambda: range(50))
    assert sorted(flat(DataLoader(stream, 3, num_workers=3, in_order=False))) == list(range(50))
    with DataLoader(stream, 5, num_workers=2).cycle() as batches:
        assert flat(islice(batches, 30)) == list(range(50)) * 3
    stream.thread_safe = True
    assert flat(DataLoader(stream, 3, num_workers=2)) == list(range(50))


def by_worker():
    return [7] * (6 // torch.utils.data.get_worker_info().num_workers)


@pytest.mark.parametrize(
    "make", [by_worker, lambda: (random.random() for _ in range(9)), lambda: torch.rand(9).tolist()]
)
def test_shards_with_equal_values_and_random_samples_are_torchs(make):
    def epoch(kind):
        torch.manual_seed(0)
        return values(kind(Stream(make), 2, num_workers=2))

    assert epoch(DataLoader) == epoch(torch.utils.data.DataLoader)


def test_samples_that_are_equal_by_chance_are_not_lost():
    stream = Stream(lambda: [0, 0, 0, random.random(), 1])
    assert sorted(map(int, flat(DataLoader(stream, num_workers=3)))) == [0] * 12 + [1] * 3


def test_workers_that_part_after_batches_were_dropped_are_refused():
    stream = Stream(lambda: [0.0] * 40 + [random.random()] * 8)
    with pytest.raises(DataLoaderError, match="same first 10 batches"):
        list(DataLoader(stream, 4, num_workers=2))


def test_workers_that_share_a_queue_lose_nothing():
    queue = multiprocessing.SimpleQueue()
    for item in [*range(40), None, None]:
        queue.put(item)
    loader = DataLoader(Stream(lambda: iter(queue.get, None)), 4, num_workers=2)
    assert sorted(flat(loader)) == list(range(40))


def test_a_shuffled_or_augmented_copy_is_refused_at_the_end():
    class Sized(Stream):
        def __len__(self):
            return 40

    shuffled = Stream(lambda: random.sample(range(40), 40))
    for stream in (shuffled, Sized(lambda: (at + random.random() for at in range(40)))):
        with pytest.raises(DataLoaderError, match=r"all 40 samples.*get_worker_info"):
            list(DataLoader(stream, 4, num_workers=2))


@pytest.mark.filterwarnings("ignore:resuming reads")
@pytest.mark.parametrize("taken", [1, 2, 9, 13])
def test_resuming(taken):
    def make():
        return DataLoader(Stream(lambda: range(50)), 4, num_workers=3)

    with iter(loader := make()) as batches:
        before = flat(islice(batches, taken))
        state = loader.state_dict()
    (again := make()).load_state_dict(state)
    assert before + flat(again) == flat(again) == list(range(50))
