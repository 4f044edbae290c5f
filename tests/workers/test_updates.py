"""What the program changes between loops reaches persistent workers, and nothing else does."""

import array
import os
import random
import threading
from collections import Counter, OrderedDict, UserDict, deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from dataloader import DataLoader, Loader, get_worker_info
from dataloader.workers.changes import arrays, identity
from tests.helpers import Made, children, run_python, slow, values

PERSISTENT = {"num_workers": 2, "persistent_workers": True}
SIZE = 3000
SCALE = 1


@dataclass
class Row:
    label: int


@dataclass(slots=True)
class Slotted:
    label: int


class Holding:
    """Each sample is what `read` makes of `held`, and the number of samples that it has loaded."""

    def __init__(self, held, read):
        self.held, self.read, self.calls = held, read, 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.calls += 1
        return self.read(self.held), self.calls


def epoch(loader):
    return list(loader)


def holding(dataset, **options):
    return DataLoader(dataset, None, collate_fn=tuple, **{**PERSISTENT, **options})


def frame():
    return pd.DataFrame({"label": np.zeros(SIZE), "path": ["a"] * SIZE, "box": [(1,)] * SIZE})


# Each has a value, a statement that changes it, and an expression that shows the change.
CHANGES = {
    "entry": (lambda: [0] * SIZE, "x[2999] = 1", "sum(x)"),
    "equal entry": (lambda: [0] * SIZE, "x[7] = 0.0", "repr(x[7])"),
    "longer": (lambda: [0] * SIZE, "x += [1, 2]", "x[-3:]"),
    "shorter": (lambda: list(range(SIZE)), "del x[5:9]", "len(x), x[5]"),
    "shuffled": (lambda: list(range(SIZE)), "x.reverse()", "x[:9]"),
    "tuple row": (lambda: [("a", i) for i in range(SIZE)], "x[7] = 'b', 0", "x[6:9]"),
    "list row": (lambda: [["a", 0] for _ in range(SIZE)], "x[7][1] = 1", "x[6:9]"),
    "dict row": (lambda: [{"y": [0]} for _ in range(SIZE)], "x[7]['y'][0] = 1", "x[6:9]"),
    "object row": (lambda: [Row(0) for _ in range(SIZE)], "x[7].label = 1", "x[6:9]"),
    "slotted row": (lambda: [Slotted(0) for _ in range(SIZE)], "x[7].label = 1", "x[6:9]"),
    "array in a row": (lambda: [("a", np.zeros(2)) for _ in range(99)], "x[7][1][0] = 1", "x[7]"),
    "rows by key": (lambda: {i: {"y": 0} for i in range(SIZE)}, "x[7]['y'] = 1", "x[7]"),
    "dict": (lambda: {"a": 1, "b": 2}, "del x['a']; x['c'] = 3", "x"),
    "OrderedDict": (lambda: OrderedDict(a=1), "x['b'] = 2", "x"),
    "Counter": (lambda: Counter(a=1), "x.update('ab')", "x"),
    "UserDict": (lambda: UserDict(a=1), "x['a'] = 2", "x"),
    "mask": (lambda: np.ma.zeros(3), "x[1] = np.ma.masked", "x"),
    "scalar tensor": (lambda: torch.zeros(()), "x += 1", "x"),
    "set": (lambda: {1, 2}, "x ^= {2, 3}", "sorted(x)"),
    "deque": (lambda: deque([1], 2), "x.append(2)", "x"),
    "array.array": (lambda: array.array("i", [1]), "x[0] = 2", "x"),
    "slot": (lambda: Slotted(0), "x.label = 1", "x"),
    "namespace": (lambda: SimpleNamespace(a=1), "del x.a; x.b = 2", "x"),
    "array": (lambda: np.zeros((SIZE, 2)).T, "x[1, 7] = np.nan", "np.argwhere(x)"),
    "strings": (lambda: np.array(["abc"] * SIZE), "x[7] = 'b'", "x[6:9]"),
    "objects": (lambda: np.array(["a"] * SIZE, object), "x[7] = 'b'", "x[6:9]"),
    "view": (lambda: (a := np.zeros(9), a[::2]), "x[0][2] = 1", "x"),
    "tensor": (lambda: torch.zeros(SIZE, dtype=torch.bfloat16), "x[7] = 1", "x.nonzero()"),
    "tensor's data": (lambda: torch.zeros(3), "x.data = torch.ones(3)", "x"),
    "weights": (lambda: torch.nn.Linear(1, 1), "x.eval().bias.data.fill_(1)", "x.bias, x.training"),
    "number in a frame": (frame, "x.loc[7, 'label'] = 1", "x.label.sum()"),
    "text in a frame": (frame, "x.loc[7, 'path'] = 'b'", "x.path[7]"),
    "column": (frame, "x['new'] = 2", "list(x)"),
    "frame's rows": (frame, "x.loc[len(x)] = x.loc[0]", "len(x)"),
    "series": (lambda: pd.Series([0, 0]), "x[1] = 1", "x.tolist()"),
    "class": (lambda: type("Own", (), {"size": 1})(), "type(x).size = 2", "x.size"),
    "function": (lambda: [abs], "x[0] = lambda v: v * 2", "x[0](-1)"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_arrives_and_the_workers_keep_their_own_state(name):
    make, change, shown = CHANGES[name]
    dataset = Holding(make(), eval(f"lambda x: repr(({shown}))", {"np": np}))
    with holding(dataset) as loader:
        before = dataset.read(dataset.held)
        assert epoch(loader) == [(before, 1)] * 2
        exec(change, {"x": dataset.held, "np": np, "torch": torch})
        after = dataset.read(dataset.held)
        assert after != before
        assert [epoch(loader), epoch(loader)] == [[(after, calls)] * 2 for calls in (2, 3)]


@pytest.mark.parametrize(
    ("make", "change", "shown"),
    [
        (lambda: [None], "x[0] = threading.Lock()", "x[0] is None"),
        (lambda: [None], "x[0] = torch.zeros(1).share_memory_()", "x[0] is None"),
        (lambda: [None], "x[0] = type('New', (), {})()", "x[0] is None"),
        (lambda: {"a": 1, "b": 2}, "x['a'] = x.pop('a')", "x"),
        (lambda: torch.zeros(2), "x.resize_(3)", "x.shape"),
        (lambda: torch.zeros(SIZE), "x[7] = 1", "x.sum()"),
        (lambda: [{"shared": a} for a in [[0]] * SIZE], "x[0]['shared'][0] = 1", "x[-1]"),
        (lambda: pd.DataFrame({"box": [[0], [0]]}), "x.box[1][0] = 1", "x.box[1]"),
        (lambda: np.array([{"y": 0}]), "x[0]['y'] = 1", "x"),
        (lambda: tuple([0] for _ in range(99)), "x[7][0] = 1", "x[7]"),
    ],
)
def test_what_cannot_be_sent_takes_new_workers(make, change, shown, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_BYTES", 1000)
    dataset = Holding(make(), eval(f"lambda x: repr({shown})"))
    with holding(dataset) as loader:
        before = epoch(loader)
        exec(change, {"x": dataset.held, "torch": torch, "threading": threading})
        assert epoch(loader) == [(dataset.read(dataset.held), 1)] * 2 != before
        assert len(children()) == 2


@pytest.mark.parametrize("method", ["fork", slow("spawn")])
def test_globals_closures_modules_and_collation(method, monkeypatch):
    config, offset = ModuleType("config"), 0
    config.size = 1
    sized = eval("lambda: config.size", {"config": config})
    collate = Holding(1, None)
    dataset = Made(2, lambda _: [SCALE, offset, sized()])
    options = {"multiprocessing_context": method, "collate_fn": lambda x: [*x, collate.held]}
    with DataLoader(dataset, None, **options, **PERSISTENT) as loader:
        assert epoch(loader) == [[1, 0, 1, 1]] * 2
        workers = children()
        monkeypatch.setitem(globals(), "SCALE", 2)
        offset, config.size, collate.held = 3, 4, 5
        assert epoch(loader) == [[2, 3, 4, 5]] * 2 and children() == workers
        loader.collate_fn = len
        assert epoch(loader) == [3, 3]


class Lazy:
    """It does all that a dataset does for itself as it loads."""

    def __init__(self, path):
        self.path, self.file, self.rng = path, None, np.random.default_rng(0)
        self.cache, self.loaded, self.calls = {}, [], 0
        self.filled, self.store = [False] * 4, np.zeros(4)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.file = self.file or (os.getpid(), threading.Lock())
        self.cache.setdefault(index, index)
        self.loaded.append(index)
        self.calls += 1
        if not self.filled[index]:
            self.filled[index], self.store[index] = True, index + 1
        is_own = self.file[0] == os.getpid()
        return is_own, self.calls, len(self.loaded), self.store[index], self.rng.random()


def test_a_sample_that_the_training_process_loads_is_no_change(tmp_path):
    dataset = Lazy(tmp_path)
    with holding(dataset) as loader:
        first = epoch(loader)
        dataset[0]
        second = epoch(loader)
    calls = first[-1][1]
    expected = [(True, calls + 1 + i // 2, calls + 1 + i // 2, i + 1) for i in range(4)]
    assert [each[:4] for each in second] == expected
    assert len({each[4] for each in first + second}) == 8


def test_a_new_generator_goes_to_no_two_workers_as_it_is():
    dataset = Holding(None, lambda rng: rng and rng.random())
    with holding(dataset) as loader:
        epoch(loader)
        found = []
        for _ in range(2):
            dataset.held = random.Random(0)
            found += [number for number, _ in epoch(loader)]
    assert len(set(found)) == 4


def test_set_epoch_takes_effect_once_and_alike_in_all_workers():
    class Growing(Holding):
        def set_epoch(self, _):
            self.held[0] += 1
            random.shuffle(self.held[1])

    dataset = Growing([0, list(range(50))], repr)
    with holding(dataset) as loader:
        for number in range(3):
            loader.set_epoch(number)
            assert epoch(loader) == [(repr(dataset.held), number + 1)] * 2


class Files:
    def __init__(self):
        self.files = list(range(4))

    def __iter__(self):
        return iter(self.files)


def take_share(worker):
    dataset = get_worker_info().dataset
    dataset.files = dataset.files[worker::2]


def test_a_share_that_worker_init_fn_took_is_taken_anew():
    with Loader(stream := Files(), None, worker_init_fn=take_share, **PERSISTENT) as loader:
        assert list(loader) == [0, 1, 2, 3]
        stream.files[1] = 9
        assert list(loader) == [0, 9, 2, 3]


def test_a_list_that_a_stream_shuffles_in_place_is_sent_whole():
    class Shuffling(Files):
        def __iter__(self):
            self.files.reverse()
            return iter(self.files[get_worker_info().id :: 2])

    with Loader(stream := Shuffling(), None, **PERSISTENT) as loader:
        list(loader)
        stream.files[0] = 9
        assert sorted(loader) == [1, 2, 3, 9]


def test_new_workers_go_on_with_the_old_ones_random_numbers():
    def epochs(kind):
        torch.manual_seed(0)
        dataset = Made(4, lambda _: torch.rand(()).item() + random.random() + np.random.rand())
        loader, found = kind(dataset, **PERSISTENT), []
        for _ in range(3):
            found += values(loader)
            dataset.unused = threading.Lock()
        return found

    assert epochs(DataLoader) == epochs(torch.utils.data.DataLoader)


def test_an_object_of_one_of_the_scripts_classes_is_sent():
    done = run_python("""
        import os
        from dataloader import Loader
        class Setting: pass
        class Own:
            setting = None
            def __len__(self): return 1
            def __getitem__(self, _): return os.getpid(), isinstance(self.setting, Setting)
        loader = Loader(Own(), None, num_workers=1, persistent_workers=True,
                        multiprocessing_context="fork")
        [(before, _)] = loader
        loader.dataset.setting = Setting()
        assert list(loader) == [(before, True)]
    """)
    assert done.returncode == 0, done.stderr


def test_a_loop_that_is_under_way_keeps_what_it_began_with():
    dataset = Made(12, lambda _: 0)
    with Loader(dataset, **PERSISTENT) as loader, iter(loader) as first:
        next(first)
        dataset.get = lambda _: 1
        assert (values(loader), values(first)) == ([[1]] * 12, [[0]] * 11)


def test_a_worker_that_has_died_meanwhile_is_replaced():
    dataset = Holding(0, int)
    with holding(dataset) as loader:
        with iter(loader) as batches:
            list(batches)
            batches._workers[0].terminate()
        dataset.held = 1
        assert epoch(loader) == [(1, 1), (1, 2)]


@pytest.mark.parametrize("in_c", [False, True])
def test_both_ways_of_comparing_go_by_identity(in_c, monkeypatch):
    if not in_c:
        monkeypatch.setattr(identity, "native", None)
    row, twin = [1], [1]
    assert identity.same_entries([row], [row]) and identity.same_items({1: row}, {1: row})
    assert not any(identity.same_entries([row], other) for other in ([twin], [], [row, row]))
    assert not any(identity.same_items({1: row}, other) for other in ({1: twin}, {2: row}, {}))
    assert identity.same_referents([[row], 5, (twin,)], [row, twin])
    assert not any(identity.same_referents([[row]], other) for other in ([twin], [], [row, row]))
