import itertools
from types import SimpleNamespace

import pytest

from dataloader import Loader
from dataloader.core import stopwatch
from dataloader.core.options import LoaderOptions
from dataloader.core.unsupported import Unsupported
from dataloader.engine import base, loops, prefetch
from dataloader.stats import advice, collector, report
from dataloader.stats.budget import TimingBudget
from dataloader.vision import ImageList, Preprocess
from tests.helpers import Numbers


def test_the_figures_follow_the_clock(monkeypatch):
    now = [100.0]
    for module in (base, collector, loops, prefetch.time, stopwatch):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    dataset = Numbers(8, dict.fromkeys(range(8), lambda: spend(1)))
    loader = Loader(dataset, 2, collate_fn=lambda samples: spend(0.5))
    assert (loader.stats().samples, loader.stats().images_per_second) == (0, 0)
    for _ in range(2):
        for _ in loader:
            spend(7.5)
        found = loader.stats()
        assert (found.samples, found.images_per_second, found.wait_share) == (8, 8 / 32.5, 0.25)
        assert found.first_batch_seconds == 2.5
        assert found.stages == {"dataset": 1, "collate": 0.25}
        assert "waited 25.0%" in str(found) and str(found).endswith(found.advice)


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_workers_report_their_stages(index, backend):
    images = ImageList(index, transform=Preprocess(8))
    loader = Loader(images, 2, num_workers=2, backend=backend)
    with loader.cycle() as batches:
        list(itertools.islice(batches, 7))
        found = loader.stats()
    sent = {"send"} if backend == "process" else set()
    assert set(found.stages) == {"read", "decode", "transform", "collate"} | sent
    assert found.samples == 14 and 0 < found.wait_share <= 1 and min(found.stages.values()) > 0


def test_a_stream_counts_its_samples():
    loader = Loader(iter(range(7)), 3)
    list(loader)
    assert loader.stats().samples == 7


def test_the_path_is_the_one_that_ran(index):
    def change(_):
        images.transform = lambda image: 0

    images = ImageList(index, transform=Preprocess(8))
    loader = Loader(images, 2, num_workers=1)
    list(loader)
    change(0)
    assert (loader.stats().path, loader.stats().backend) == ("tuned", "thread")
    images.transform, loader.worker_init_fn = Preprocess(8), change
    list(loader)
    assert (loader.stats().path, loader.stats().backend) == ("plain", "process")


PLAIN = Unsupported("")
TUNED = SimpleNamespace(description="")


@pytest.mark.parametrize(
    ("slowest", "workers", "route", "changes", "words"),
    [
        ("dataset", 2, PLAIN, {"span": 0}, "too few batches"),
        ("dataset", 0, PLAIN, {"waited": 0.1}, "change nothing"),
        ("dataset", 0, PLAIN, {}, "num_workers=4"),
        ("dataset", 4, Unsupported("a step", "drop it"), {}, "tuned path, drop it."),
        ("dataset", 2, PLAIN, {}, "from 2 towards this machine's 4"),
        ("dataset", 4, PLAIN, {}, "make it cheaper"),
        ("dataset", 4, PLAIN, {"cpu": 1}, "mostly wait: raise num_workers"),
        ("dataset", 4, PLAIN, {"span": 50}, "idle"),
        ("dataset", 4, PLAIN, {"startup": 50}, "persistent_workers"),
        ("collate", 4, PLAIN, {}, "smaller arrays"),
        ("decode", 4, TUNED, {}, "75% of the workers' time: use a cache."),
        ("transform", 4, TUNED, {}, "more cores"),
    ],
)
def test_advice(monkeypatch, slowest, workers, route, changes, words):
    monkeypatch.setattr(advice, "count_cores", lambda: 4)
    monkeypatch.setattr(report, "confinement", lambda totals: "")
    totals = collector.StatsCollector(
        LoaderOptions("process", workers, 2), route, False, TimingBudget()
    )
    usual = {"samples": 9, "span": 10, "waited": 5, "cpu": 40}
    usual["stage_seconds"] = {"x": 10, slowest: 30}
    vars(totals).update(usual | changes)
    said = report.summarize(totals, {"decode": "use a cache"}).advice
    assert words in said and said.count(".") == 1
