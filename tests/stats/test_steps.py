"""`stats()` names the slow step. A planted step moves the clock, so nothing here takes time."""

import io
import sys
import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torchvision import transforms as t
from torchvision.transforms import v2

from dataloader import DataLoader, ImageListDataset, Loader, read_index
from dataloader.core import stopwatch
from dataloader.core.tasks import Report, Task
from dataloader.engine import base, loops, prefetch
from dataloader.stats import budget, collector, cores
from dataloader.workers import known_steps, timing, usage
from dataloader.workers.transport.shared import Lender
from tests.helpers import Made

skipped = [0.0]
# The test runner has threads of its own.
beside_threads = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="Python 3.10 times no step while other threads run"
)


def spend(seconds=100):
    skipped[0] += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    def now(real=time.perf_counter):
        return real() + skipped[0]

    for module in (base, collector, loops, prefetch.time, stopwatch, timing):
        monkeypatch.setattr(module, "perf_counter", now)


class Median:
    def __call__(self, image):
        spend()
        return image


class Layer(torch.nn.Module):
    def forward(self, image):
        return Median()(image)


def median(image):
    return Median()(image)


def counting_step(calls=0):
    class Counting:
        def __call__(self, image):
            nonlocal calls
            calls += 1
            return median(image)

    return Counting()


class SlowFile(io.BytesIO):
    def read(self, size=-1):
        spend()
        return super().read(size)


class Photos:
    def __init__(self, index, transform, open=lambda path: path):
        self.paths, self.transform, self.open = read_index(index).paths, transform, open

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.open(self.paths[row])).convert("RGB"))


def recipe(*planted, home=t):
    ending = [t.ToTensor()] if home is t else [v2.ToImage()]
    return home.Compose([home.Resize((8, 8)), home.ColorJitter(0.1), *planted, *ending])


def measured(dataset, **options):
    loader = DataLoader(dataset, 2, **options)
    list(loader)
    return loader.stats()


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        (recipe(Median()), "Median"),
        (recipe(Layer(), home=v2), "Layer"),
        (v2.Compose([v2.ToImage(), v2.Resize((8, 8)), Layer()]), "Layer"),
        (recipe(counting_step()), "Counting"),
        (recipe(t.Lambda(median)), "median"),
        (recipe(lambda image: median(image)), "the lambda in test_steps.py, line"),
        (recipe(t.RandomApply(torch.nn.ModuleList([Layer()]), 1)), "Layer"),
        (recipe(v2.RandomApply([v2.Compose([Median()])], 1), home=v2), "Median"),
    ],
)
@pytest.mark.parametrize(
    "backend",
    [*(pytest.param(name, marks=beside_threads) for name in ("inline", "thread")), "process"],
)
def test_a_slow_step_is_named(index, steps, name, backend):
    options = {} if backend == "inline" else {"backend": backend, "num_workers": 1}
    for dataset in (Photos(index, steps), ImageListDataset(index, transform=steps)):
        found = measured(dataset, **options)
        assert found.bottleneck.startswith(name) and name in found.advice
        assert found.steps[found.bottleneck] == pytest.approx(100, rel=0.05)
        assert {"read", "decode"} <= found.steps.keys() and "ColorJitter" not in found.advice
        assert f"in dataset: {name}" in str(found)


@pytest.mark.parametrize("workers", [pytest.param(0, marks=beside_threads), 1])
def test_slow_storage_is_named(index, workers):
    def slowly(path):
        with open(path, "rb") as file:
            return SlowFile(file.read())

    found = measured(Photos(index, recipe(), slowly), num_workers=workers)
    assert found.bottleneck == "read" and "storage" in found.advice


@beside_threads
def test_slow_decoding_is_named(index, monkeypatch):
    decoder = Image._getdecoder
    monkeypatch.setattr(ImageFile.Image, "_getdecoder", lambda *a: spend() or decoder(*a))
    assert measured(Photos(index, recipe())).bottleneck == "decode"


def test_collation_and_the_loop_are_named(index):
    dataset = Photos(index, recipe())
    assert measured(dataset, collate_fn=lambda samples: spend()).bottleneck == "collate"
    loader = DataLoader(dataset, 2)
    for _ in loader:
        spend()
    assert loader.stats().bottleneck == "loop" and "loop itself" in loader.stats().advice


def test_fused_steps_are_timed_apart(index):
    steps = recipe(t.GaussianBlur(3))
    for dataset in (ImageListDataset(index, transform=steps), Photos(index, steps)):
        found = measured(dataset, num_workers=1)
        assert found.steps["fused GaussianBlur"] > 0 and found.steps["fused brightness"] > 0
        whole = found.stages["transform" if found.path == "tuned" else "dataset"]
        assert sum(found.steps.values()) == pytest.approx(whole)


@beside_threads
def test_few_samples_are_timed(monkeypatch):
    monkeypatch.setattr(timing, "_event_cost", lambda: 1e-6)
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: skipped[0])
    dataset = Made(20_000, lambda _: spend(0.001) or sys.getprofile() is not None)
    timed = sum(batch.sum() for batch in Loader(dataset, 50))
    assert 0.001 < timed / len(dataset) < 0.05


def test_a_profiler_of_the_users_is_left_alone():
    def mine(*_):
        pass

    def work():
        sys.setprofile(mine)
        found.extend(Loader(Made(6, lambda _: sys.getprofile() is mine), 6))
        found.append(sys.getprofile() is mine)

    found = []
    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert found[0].all() and found[1]


def test_python_3_10_times_nothing_on_threads(index):
    found = measured(Photos(index, recipe(Median())), num_workers=1, backend="thread")
    assert found.bottleneck == ("dataset" if sys.version_info < (3, 11) else "Median")


def test_an_error_ends_the_timing():
    with pytest.raises(ZeroDivisionError):
        list(Loader(Made(4, lambda n: 1 / (2 - n)), 4))
    assert sys.getprofile() is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_transform_is_compiled_once():
    graphs = []
    double = torch.compile(lambda x: x * 2, backend=lambda graph, _: graphs.append(1) or graph)

    def get(row):
        return double(torch.ones(2)) if row else torch.full([2], 2.0)

    assert next(iter(DataLoader(Made(8, get), 8))).sum() == 32 and graphs == [1]


def test_a_slow_loop_is_named_although_it_waits(monkeypatch):
    # Other tests keep the machine busy.
    monkeypatch.setattr(usage.UsageMeter, "end_batch", lambda _: None)
    monkeypatch.setattr(cores.CoreWatch, "use", lambda _: cores.CoreUse(0.5, idle=1, stolen=0))
    loader = Loader(Made(8, lambda _: spend(20) or 0), 2)
    for _ in loader:
        spend()
    assert loader.stats().bottleneck == "loop" and "num_workers=" in loader.stats().advice


@beside_threads
def test_what_follows_too_many_calls_is_not_blamed_on_them(index, monkeypatch):
    def chatty(image):
        return [abs(n) for n in range(5000)] and image

    timing._event_cost()
    monkeypatch.setattr(timing, "_MOST_EVENTS", 8000)
    assert measured(Photos(index, recipe(chatty, Median()))).bottleneck == "untimed code"


@beside_threads
def test_another_threads_assignment_is_not_undone(monkeypatch):
    """The count is raised in the middle of the profile function, as a thread might."""

    class Stream:
        def __iter__(self):
            count = 0

            def add():
                nonlocal count
                count += 1
                added.append(count)

            adders.append(add)
            for _ in range(20):
                Median()(None)
                yield count
            assert count == len(added)

    def steps_of(holder):
        for add in adders:
            add()
        return ()

    adders, added = [], []
    monkeypatch.setattr(known_steps, "steps_in", steps_of)
    list(Loader(Stream(), 2))
    assert len(added) >= 3 and added == list(range(1, len(added) + 1))


def test_a_step_that_resists_inspection_is_left_alone():
    class Proxy:
        __class__ = property(lambda _: 1 / 0)

        def __call__(self):
            pass

    (dataset := Made(4, int)).transform = Proxy()
    assert next(iter(Loader(dataset, 4))).tolist() == [0, 1, 2, 3]


class Gallery:
    """Its functions are only named like readers and decoders."""

    def __init__(self, name):
        def slow():
            spend()

        slow.__code__ = slow.__code__.replace(co_name=name)
        self.slow, self.transform = slow, abs

    def __len__(self):
        return 6

    def __getitem__(self, row):
        self.slow()
        self.read()
        return self.quick(row)

    def read(self):
        spend()

    def quick(self, row):
        with open(__file__, "rb"):
            return row


@pytest.mark.parametrize("name", ["open", "read", "urlopen", "imread", "decode_image"])
def test_a_function_is_no_reader_by_its_name(name):
    found = measured(Gallery(name), num_workers=1)
    assert found.bottleneck == "other code" and "storage" not in found.advice
    assert found.steps["read"] < 1 and "decode" not in found.steps


def test_a_decoder_is_known_under_any_name(index):
    from cv2 import imread as get

    paths = read_index(index).paths
    assert measured(Made(6, lambda row: get(paths[row])[0, 0]), num_workers=1).steps["decode"] > 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("library", ["OpenCV", "torchvision"])
def test_a_decoder_of_whole_images_is_named(index, library):
    import cv2
    import torchvision

    path = read_index(index).paths[2]

    def load(_):
        spend()
        return cv2.imread(path) if library == "OpenCV" else torchvision.io.read_image(path)

    found = measured(Made(6, load), num_workers=1)
    assert found.obstacle.startswith(f"{library} reads a file that is small")
    assert ("OpenCV's arrays" if library == "OpenCV" else "tensors") in found.limits[0]


class Watched:
    """A sample says whether it was timed."""

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 8

    def __getitem__(self, row):
        self.transform(row)
        return sys.getprofile() is not None


def brief(row):
    spend(0.1)


def other(row):
    spend(0.1)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=beside_threads),
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
    ],
)
def test_the_budget_is_the_loaders_and_not_each_loops(options, monkeypatch):
    monkeypatch.setattr(timing, "_FIXED_COST", 1)
    monkeypatch.setattr(budget, "_OTHER_PACE", 1e9)  # A busy machine changes the pace too.
    dataset = Watched(brief)
    with Loader(dataset, 2, **options) as loader:
        timed = [sum(batch.sum() for batch in loader) for _ in range(5)]
        assert timed == [1, 0, 0, 0, 0]
        assert max(loader.stats().steps, key=loader.stats().steps.get) == "brief"
        dataset.transform = other
        assert sum(batch.sum() for batch in loader) == 1
        assert "other" in loader.stats().steps and "brief" not in loader.stats().steps


def credits_given(paces):
    """Return the batches that get credit, if a timed sample costs more than is ever earned."""
    account = budget.TimingBudget()
    account.begin_loop([])
    timed = []
    for number, seconds in enumerate(paces):
        report = Report(stage_seconds={"dataset": seconds}, samples=1)
        if account.with_credit(Task([0], 0, 0, 0)).timing_credit:
            timed.append(number)
            account.step_seconds = {"read": seconds}
            report = report._replace(step_seconds=account.step_seconds, timing_debt=100)
        account.settle(report)
    return timed


def test_steps_are_timed_again_once_samples_take_another_time():
    assert credits_given([0.004, 0.005] * 20) == [0]
    assert credits_given([0.004] * 8 + [0.0004] * 30) == [0, 11]
    assert len(credits_given(([0.004] * 8 + [0.0004] * 8) * 100)) <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has this shared memory.")
def test_new_shared_memory_counts_for_no_step(monkeypatch):
    now = [0.0]

    def announce(*_):
        now[0] += 100

    def load(_):
        now[0] += 1
        Lender(announce, patience=1).allocate((1 << 22,), np.dtype(np.uint8))

    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timing, "_event_cost", lambda: 0.0)
    timer = timing.StepTimer()
    timer.add_credit(1)
    for _ in range(2):  # The first sample is never timed.
        timer.if_due(load)(0)
    assert now == [202] and timer.take_seconds() == {"other code": 1}
