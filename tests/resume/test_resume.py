import io
import json
import random
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader import DataLoader, DataLoaderError, DistributedSampler, IterableDataset, Loader
from tests.helpers import Numbers, examples, raises, values

WORKERS = [
    {},
    {"num_workers": 1, "backend": "process"},
    {"num_workers": 3, "backend": "process", "persistent_workers": True},
    {"num_workers": 2, "backend": "thread"},
    {"num_workers": 2, "backend": "thread", "batch_transform": lambda batch: batch},
]


class Drawn(Numbers):
    def __getitem__(self, index):
        return np.array([super().__getitem__(index), dataloader.rng().integers(10**6)])


class Pools:
    """Shuffles as it goes, from a global generator and from its own."""

    def __init__(self):
        self.rng = np.random.default_rng(1)

    def __iter__(self):
        for start in self.rng.permutation(3).tolist():
            yield from random.sample(range(start, 11, 3), 3)


ORDERS = {
    "in order": lambda: {},
    "shuffled": lambda: {"shuffle": True},
    "torch's": lambda: {"sampler": torch.utils.data.RandomSampler(range(11), True, 40)},
    "generator": lambda: {
        "sampler": dataloader.RandomSampler(range(11), generator=torch.Generator().manual_seed(1))
    },
    "weighted": lambda: {"sampler": dataloader.WeightedRandomSampler(range(11), 9)},
    "distributed": lambda: {"sampler": DistributedSampler(range(11), 2, 1)},
    "own": lambda: {"sampler": Pools()},
}


def seed_globals(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def stored(loader):
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def stop_after(loader, batches):
    with iter(loader) as iterator:
        return values(islice(iterator, batches)), stored(loader)


@settings(max_examples=examples(150))
@given(st.data())
def test_stop_anywhere_and_go_on_with_other_workers(data):
    def pick(choices):
        return data.draw(st.sampled_from(list(choices)))

    order, size, seed = pick(ORDERS), pick([None, 1, 3, 4]), pick([None, 5])
    drop_last = size is not None and pick([False, True])
    workers = [pick(WORKERS) for _ in range(3)]

    def make(workers):
        return DataLoader(
            Drawn(11), size, drop_last=drop_last, seed=seed, **ORDERS[order](), **workers
        )

    seed_globals(0)
    with make(workers[0]) as loader:
        unbroken = [values(loader) for _ in range(4)]
    seed_globals(0)
    epoch = pick([0, 1])
    stop = pick(range(len(unbroken[epoch]) + 2))  # the last of these sees the epoch's end
    with make(workers[0]) as loader:
        assert [values(loader) for _ in range(epoch)] == unbroken[:epoch]
        _, state = stop_after(loader, stop)
    # Without a seed, it may hold each loaded library's generator, Paddle's too, three times.
    assert len(json.dumps(state)) < (2000 if seed and order != "generator" else 64_000)
    if stop > len(unbroken[epoch]):
        epoch, stop = epoch + 1, 0

    seed_globals(99)
    with make(workers[1]) as loader:
        loader.load_state_dict(state)
        seen, state = stop_after(loader, pick(range(len(unbroken[epoch]) - stop + 1)))
    with make(workers[2]) as loader:
        loader.load_state_dict(state)
        assert seen + values(loader) == unbroken[epoch][stop:]
        assert [values(loader) for _ in unbroken[epoch + 1 :]] == unbroken[epoch + 1 :]


@pytest.mark.parametrize("front", [DataLoader, Loader])
def test_no_skipped_sample_is_loaded(front):
    seen, state = stop_after(front(Numbers(), 2, True, num_workers=2), 4)
    loader = front(Numbers(), 2, True)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    list(loader)
    assert sorted([*np.ravel(seen), *loader.dataset.loaded]) == list(range(12))


def test_a_program_that_restores_its_generator_keeps_using_it():
    def train(loader):
        return [(batch.tolist(), torch.rand(1).item()) for batch in loader]

    torch.manual_seed(0)
    loader = DataLoader(range(9), 2, True)
    batches = iter(loader)
    next(batches), torch.rand(1)
    state, generator = stored(loader), torch.get_rng_state()
    expected = train(batches), train(loader)
    loader = DataLoader(range(9), 2, True)
    loader.load_state_dict(state)
    torch.set_rng_state(generator)
    assert (train(loader), train(loader)) == expected


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("stop", [0, 2, 3, 7])
def test_cycle(seed, stop):
    seed_globals(0)
    loader = DataLoader(Drawn(6), 2, True, num_workers=2, seed=seed)
    with loader.cycle() as batches:
        list(islice(batches, stop))
        state, expected = stored(loader), values(islice(batches, 10))
    loader = DataLoader(Drawn(6), 2, True, seed=seed)
    loader.load_state_dict(state)
    assert values(islice(loader.cycle(), 10)) == expected


def test_out_of_order(gate):
    seen, state = stop_after(Loader(Numbers(8, {0: gate}), num_workers=2, in_order=False), 3)
    gate.opened.set()
    for _ in range(2):
        loader = Loader(Numbers(8))
        loader.load_state_dict(state)
        more, state = stop_after(loader, 1 if len(seen) == 3 else 9)
        seen += more
    assert sorted(seen) == [[i] for i in range(8)]


def test_a_failed_batch_is_not_delivered_until_the_loop_goes_on():
    loader = Loader(Numbers(4, {1: raises(KeyError)}))
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    assert loader.state_dict()["batches"] == 1
    next(batches)
    assert loader.state_dict()["batches"] == 3


@pytest.mark.filterwarnings("ignore:(skipped|replaced) sample")
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_with_failing_samples(on_error):
    def make():
        hooks = dict.fromkeys([1, 4, 5, 8, 9], raises(KeyError))
        return Loader(Drawn(12, hooks), 2, on_error=on_error, seed=0)

    seen, state = stop_after(make(), 3)
    loader = make()
    loader.load_state_dict(state)
    assert seen + values(loader) == values(make())


class Counter(IterableDataset):
    """Worker 0 has the longer share."""

    def __init__(self):
        self.at = self.lap = 0

    def __iter__(self):
        info = dataloader.get_worker_info()
        worker = info.id if info else 0
        while self.at < 7 - 4 * worker:
            self.at += 1
            yield np.array([self.lap, worker, self.at, random.randrange(999)])
        self.at, self.lap = 0, self.lap + 1


class SavedCounter(Counter):
    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("stop", range(8))
@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_stream_with_a_state_in_each_worker(workers, stop):
    def make():
        return DataLoader(SavedCounter(), 2, seed=0, **workers)

    with make() as loader:
        first, second = values(loader), values(loader)
    with make() as loader:
        seen, state = stop_after(loader, stop)
    with make() as loader:
        loader.load_state_dict(state)
        assert seen + (values(loader) if stop <= len(first) else []) == first
        assert values(loader) == second


@pytest.mark.parametrize("stop", [1, 3, 5])
def test_another_stream_is_fast_forwarded(stop):
    def make(num_workers=2):
        return DataLoader(Counter(), 2, num_workers=num_workers)

    seed_globals(0)
    expected = values(make())
    seed_globals(0)
    seen, state = stop_after(make(), stop)
    loader = make()
    loader.load_state_dict(state)
    with pytest.warns(UserWarning, match=f"reads {stop} batches of Counter again"):
        assert seen + values(loader) == expected
    with pytest.raises(ValueError, match="num_workers must be 2"):
        make(3).load_state_dict(state)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("stop", [3, 99])
def test_a_hugging_face_stream(num_workers, stop):
    def make():
        stream = datasets.Dataset.from_dict({"x": range(12)}).to_iterable_dataset(4)
        return DataLoader(
            stream, 2, num_workers=num_workers, collate_fn=lambda b: np.array([s["x"] for s in b])
        )

    whole = values(make())
    seen, state = stop_after(make(), stop)
    loader = make()
    loader.load_state_dict(state)
    assert seen + (values(loader) if stop < 99 else []) == whole
    assert values(loader) == whole


@pytest.mark.parametrize("stop", [1, 3, 4])
def test_a_sampler_with_a_state(stop):
    class Sampler(SavedCounter):
        def __iter__(self):
            return (10 * int(row[0]) + int(row[2]) for row in super().__iter__())

    seen, state = stop_after(Loader(Numbers(), 2, sampler=Sampler(), num_workers=2), stop)
    loader = Loader(Numbers(), 2, sampler=Sampler())
    loader.load_state_dict(state)
    assert seen + values(loader) == [[1, 2], [3, 4], [5, 6], [7]]
    assert next(iter(loader)).tolist() == [11, 12]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_map_style_dataset_with_a_state(num_workers):
    class Visits(Numbers):
        thread_safe = False

        def __getitem__(self, index):
            return np.array([super().__getitem__(index), *self.loaded])[-3:].sum()

        def state_dict(self):
            return self.loaded

        def load_state_dict(self, state):
            self.loaded = state

    seen, state = stop_after(Loader(Visits(), num_workers=num_workers), 5)
    loader = Loader(Visits(), num_workers=num_workers)
    loader.load_state_dict(state)
    assert seen + values(loader) == values(Loader(Visits(), num_workers=num_workers))


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("seed", [None, 0])
def test_one_ranks_state_resumes_any_number_of_ranks(pad, seed):
    def world(ranks, size, state=None):
        samplers = [DistributedSampler(range(50), ranks, r, pad=pad) for r in range(ranks)]
        loaders = [DataLoader(range(50), size, sampler=s, seed=seed) for s in samplers]
        for loader in loaders:
            loader.load_state_dict(state) if state else loader.set_epoch(3)
        return loaders

    seen, state = [], None
    for ranks, size, batches in ((2, 3, 2), (2, 3, 1), (3, 2, 2), (3, 2, 1), (4, 2, 99)):
        loaders = world(ranks, size, state)
        stops = [stop_after(loader, batches) for loader in loaders]
        seen += [key for taken, _ in stops for batch in taken for key in batch]
        state = stops[0][1]
    assert set(seen) == set(range(50)) and len(seen) == (52 if pad else 50)
    assert sum(len(batch) for loader in loaders for batch in loader) == (52 if pad else 50)


@pytest.mark.parametrize(
    ("other", "says"),
    [
        (lambda: DataLoader(range(9), 2, True, seed=0), "length was 8, and is now 9"),
        (lambda: DataLoader(range(8), 4, True, seed=0), "batch_size was 2"),
        (lambda: DataLoader(range(8), 2, True, seed=1), "seed was 0"),
        (lambda: DataLoader(range(8), 2, seed=0), "shuffling was True"),
        (lambda: DataLoader(Counter(), 2, seed=0), "iterable"),
    ],
)
def test_a_state_that_does_not_fit(other, says):
    _, state = stop_after(DataLoader(range(8), 2, True, seed=0), 1)
    with pytest.raises(DataLoaderError, match=says):
        other().load_state_dict(state)


def test_states_that_cannot_be_used():
    loader = Loader(range(8), sampler=[3, 1, 2])
    _, state = stop_after(loader, 1)
    for broken, says in (
        ({"_num_yielded": 3}, "not the state_dict"),
        ({**state, "version": 2}, "version 2"),
        ({"version": 1}, "damaged"),
        ({**state, "origin": ["?!", "x"]}, "damaged"),
    ):
        with pytest.raises(ValueError, match=says):
            loader.load_state_dict(broken)
    loader = Loader(range(8), sampler=[1, 2, 3])
    loader.load_state_dict(state)
    with pytest.raises(DataLoaderError, match="batch 1 is now"):
        iter(loader)


def version_1_loaders():
    return {
        "seeded": DataLoader(Drawn(8), 2, True, seed=7),
        "unseeded": DataLoader(Drawn(8), 2, True),
        "own sampler": Loader(Drawn(11), 2, sampler=Pools()),
        "stream": DataLoader(SavedCounter(), 2, num_workers=2, seed=7),
        "ranks": DataLoader(Drawn(12), 2, sampler=DistributedSampler(range(12), 2, 1), seed=7),
    }


@pytest.mark.parametrize("name", ["seeded", "unseeded", "own sampler", "stream", "ranks"])
def test_a_stored_state_of_version_1_still_resumes(name):
    case = json.loads((Path(__file__).parent / "data/version-1.json").read_text())[name]
    loader = version_1_loaders()[name]
    loader.load_state_dict(case["state"])
    assert [values(loader), values(loader)] == case["then"]
