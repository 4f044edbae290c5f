import itertools
from types import SimpleNamespace

import pytest

from dataloader import Loader
from dataloader.core import report
from dataloader.core.fill import Obstacle
from dataloader.core.options import Options
from dataloader.engine import base, run, stats
from dataloader.vision import ImageList, Preprocess
from tests.helpers import Numbers


def test_the_figures_follow_the_clock(monkeypatch):
    now = [100.0]
    for module in (base, report, run.time, stats):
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
        assert (found.samples, found.images_per_second, found.wait_share) == (8, 0.2, 0.25)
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


TUNED = SimpleNamespace(remedies={"decode": "use a cache"})


@pytest.mark.parametrize(
    ("wait", "slowest", "workers", "filler", "words"),
    [
        (None, "dataset", 2, "", "two batches"),
        (0.01, "dataset", 0, "", "change nothing"),
        (0.5, "dataset", 0, "", "num_workers=4"),
        (0.5, "dataset", 4, Obstacle("a step", "drop it"), "tuned path, drop it."),
        (0.5, "dataset", 2, "", "from 2 towards this machine's 4"),
        (0.5, "dataset", 4, "", "sample cheaper"),
        (0.5, "collate", 4, "", "collate_fn"),
        (0.5, "decode", 4, TUNED, "75% of the workers' time: use a cache."),
        (0.5, "transform", 4, TUNED, "more cores"),
    ],
)
def test_advice(wait, slowest, workers, filler, words):
    advice = stats.advise(wait, {slowest: 3, "other": 1}, Options("thread", workers, 2), filler, 4)
    assert words in advice and advice.count(".") == 1
