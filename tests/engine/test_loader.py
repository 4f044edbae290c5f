import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from dataloader import DataLoaderError, Loader
from tests.helpers import PATIENCE, Numbers, SharedGate, values, workers

MODES = [{}, {"num_workers": 1}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]
MODES += [{**mode, "backend": "process"} for mode in MODES[2:]]


@pytest.mark.parametrize("mode", MODES)
def test_batches(mode):
    def load(**options):
        with Loader(Numbers(5), **options, **mode) as loader:
            batches = list(loader)
            assert len(loader) == len(iter(loader)) == len(batches)
            return batches

    assert values(load(batch_size=2)) == [[0, 1], [2, 3], [4]]
    assert values(load(batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert values(load(batch_size=2, sampler=[4, 4, 1])) == [[4, 4], [1]]
    assert values(load(batch_sampler=[[3], (0, 2)])) == [[3], [0, 2]]
    assert load(batch_size=None) == [0, 1, 2, 3, 4]
    assert load(batch_size=3, collate_fn=sum) == [3, 7]
    assert load(batch_size=9, drop_last=True) == []


def test_shuffling_follows_numpys_seed_and_not_the_workers():
    def epochs(**mode):
        np.random.seed(3)
        loader = Loader(Numbers(20), 20, shuffle=True, **mode)
        return values(loader) + values(loader)

    first, second = epochs()
    assert first != second and sorted(first) == sorted(second) == list(range(20))
    assert epochs(num_workers=3) == [first, second]


def test_order_does_not_depend_on_which_worker_is_first():
    overtaken = threading.Event()
    dataset = Numbers(4, {0: lambda: overtaken.wait(PATIENCE), 3: overtaken.set})
    assert values(Loader(dataset, num_workers=2)) == [[0], [1], [2], [3]]
    assert dataset.loaded[0] == 1


@pytest.mark.parametrize(
    ("mode", "ahead"), [({}, 0), ({"num_workers": 2, "prefetch_factor": 3}, 6)]
)
def test_the_window_is_bounded(mode, ahead):
    keys = iter(range(100))
    with iter(Loader(Numbers(100), sampler=keys, **mode)) as batches:
        next(batches)
    assert next(keys) == ahead + 1


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_out_of_order_batches_overtake_a_slow_one(backend):
    gate = SharedGate()
    batches = iter(
        Loader(Numbers(10, {0: gate}), None, num_workers=2, in_order=False, backend=backend)
    )
    assert list(islice(batches, 8)) == [1, 3, 4, 5, 6, 7, 8, 9]
    gate.opened.release()
    assert list(batches) == [0, 2]


def test_prefetching_starts_with_the_iterator():
    reached = threading.Event()
    with iter(Loader(Numbers(hooks={3: reached.set}), num_workers=2)):
        assert reached.wait(PATIENCE)


def test_a_sampler_may_refill_one_list():
    def refilled():
        batch = [0]
        for batch[0] in range(6):
            yield batch

    batches = Loader(Numbers(), batch_sampler=refilled(), num_workers=2)
    assert values(batches) == [[i] for i in range(6)]


def test_getitems_loads_whole_batches():
    class Bulk(Numbers):
        def __getitems__(self, keys):
            return [-key for key in keys]

    assert values(Loader(Bulk(3), 2)) == [[0, -1], [-2]]


@pytest.mark.parametrize("mode", MODES)
def test_a_held_iterator_carries_on(mode):
    batches = iter(Loader(Numbers(6), **mode))
    for _ in batches:
        break
    assert values(islice(batches, 2)) == [[1], [2]]
    assert values(batches) == [[3], [4], [5]]
    assert values(batches) == []


@pytest.mark.parametrize("mode", MODES)
def test_two_live_iterators_each_give_a_full_epoch(mode):
    loader = Loader(Numbers(9), **mode)
    assert [(a[0], b[0]) for a, b in zip(loader, loader, strict=True)] == [(i, i) for i in range(9)]


@pytest.mark.parametrize("mode", MODES)
def test_threads_may_share_an_iterator(mode):
    batches = iter(Loader(Numbers(300), batch_size=None, **mode))
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(list, [batches] * 3))
    assert sorted(key for share in shares for key in share) == list(range(300))


def test_worker_init_fn_runs_once_on_each_worker():
    calls = []
    with Loader(Numbers(), num_workers=2, persistent_workers=True) as loader:
        loader.worker_init_fn = lambda id: calls.append((id, threading.current_thread().name))
        list(loader), list(loader)
    assert sorted(calls) == [(0, "dataloader-worker-0"), (1, "dataloader-worker-1")]


def test_num_workers_can_change_between_epochs():
    with Loader(Numbers(), num_workers=1, persistent_workers=True) as loader:
        list(loader)
        loader.num_workers = 3
        assert len(list(loader)) == 12 and len(workers()) == 3


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_running_loader_has_its_own_workers(clone):
    with Loader(range(3), num_workers=1, persistent_workers=True) as loader:
        batches = iter(loader)
        with clone(loader) as other:
            assert values(other) == [[0], [1], [2]]
        assert values(batches) == [[0], [1], [2]]
        with pytest.raises(TypeError, match="cannot be pickled"):
            clone(batches)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": -1},
        {"num_workers": 1.5},
        {"batch_size": 0},
        {"batch_size": True},
        {"timeout": -1},
        {"timeout": float("nan")},
        {"timeout": 1},
        {"prefetch_factor": 2},
        {"prefetch_factor": 0, "num_workers": 1},
        {"persistent_workers": True},
        {"backend": "fibers"},
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"drop_last": True, "batch_size": None},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        iter(Loader(Numbers(), **options))


class ByEpoch:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch] * 2)


@pytest.mark.parametrize("mode", MODES)
def test_cycle_equals_one_epoch_after_another(mode):
    def loader():
        np.random.seed(0)
        return Loader(Numbers(7), 3, shuffle=True, **mode)

    with loader() as looped:
        expected = [batch for _ in range(4) for batch in values(looped)]
    assert values(islice(loader().cycle(), 12)) == expected
    assert expected[:3] != expected[3:6]


def test_cycle_prefetches_across_epochs_on_the_same_workers():
    next_epoch = threading.Event()
    with Loader(
        Numbers(hooks={1: next_epoch.set}), sampler=ByEpoch(), num_workers=2
    ).cycle() as batches:
        assert next_epoch.wait(PATIENCE)
        before = workers()
        assert values(islice(batches, 6)) == [[0], [0], [1], [1], [2], [2]]
        assert workers() == before and batches
        with pytest.raises(TypeError, match="endless"):
            len(batches)


def test_cycle_counts_on_from_set_epoch():
    loader = Loader(Numbers(), 2, sampler=ByEpoch())
    loader.set_epoch(5)
    assert values(islice(loader.cycle(), 2)) == [[5, 5], [6, 6]]


@pytest.mark.parametrize("mode", MODES)
def test_cycle_over_nothing_is_an_error_not_a_hang(mode):
    with Loader(Numbers(), sampler=iter([4]), **mode) as loader:
        batches = loader.cycle()
        assert next(batches) == [4]
        with pytest.raises(DataLoaderError, match="without batches"):
            next(batches)
