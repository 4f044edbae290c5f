import dataclasses
import itertools
import json
import sys

import numpy as np
import pytest

from dataloader import Loader
from dataloader.core import machine, pacing, stopwatch
from dataloader.engine import base, loops, prefetch
from dataloader.stats import collector, cores
from dataloader.vision import ImageList, Preprocess
from dataloader.workers import usage
from tests.helpers import Made, Numbers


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
        assert found.verdict == "The loop waited for data: 10.00 s of its 32.50 s, or 31%."
        assert str(found).splitlines()[:2] == [found.verdict, found.advice]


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


def test_the_report_is_plain_values(index):
    loader = Loader(ImageList(index, transform=Preprocess(8)), 2)
    list(loader)
    found = loader.stats()
    values = found.to_dict()
    assert json.loads(json.dumps(values)) == values
    assert values.keys() == {field.name for field in dataclasses.fields(found)}
    assert (values["samples"], values["batches"], values["verdict"]) == (10, 5, found.verdict)
    assert values["stages"] == found.stages


def test_a_batch_is_not_counted_as_one_sample():
    listed = Loader(np.arange(12), None, sampler=[[0, 1, 2], np.arange(3, 12)])
    batched = Loader(iter([np.arange(6)] * 2), None)
    for loader in (listed, batched):
        list(loader)
    assert (listed.stats().samples, listed.stats().unit) == (12, "sample")
    assert (batched.stats().samples, batched.stats().unit) == (2, "item")
    assert "2 items, each of which may be a whole batch" in str(batched.stats())
    assert "samples/s" not in str(batched.stats()) and "per item" in str(batched.stats())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
@pytest.mark.parametrize("is_list", [True, False])
def test_memory_that_a_worker_copies_is_reported(is_list, monkeypatch):
    monkeypatch.setattr(pacing.Pacer, "is_due", lambda _: True)
    count = 100_000
    rows = [bytes(1000) + b"%d" % n for n in range(count)] if is_list else np.ones((count, 125))
    loader = Loader(Made(count, lambda row: len(rows[row])), 10_000, num_workers=1)
    list(loader)
    found = loader.stats()
    assert (found.copied_bytes > 90e6) == ("copy-on-write" in str(found)) == is_list


def test_a_wait_for_a_core_is_told_from_any_other(monkeypatch, tmp_path):
    def wait(seconds, for_core):
        now[0] += seconds
        queued[0] += for_core
        (tmp_path / "schedstat").write_text(f"1 {queued[0] * 10**9} 1\n")

    now, queued = [0.0], [0]
    wait(0, 0)
    monkeypatch.setattr(usage, "_SCHEDULING", tmp_path / "schedstat")
    monkeypatch.setattr(usage, "perf_counter", lambda: now[0])
    monkeypatch.setattr(cores.CoreWatch, "use", lambda _: None)
    loader = Loader(Made(4, lambda _: wait(100, for_core=70) or 0), 2)
    list(loader)
    found = loader.stats()
    assert (found.core_wait_share, found.other_wait_share) == pytest.approx((0.7, 0.3), abs=0.01)
    assert "70% waiting for a core, 30% for storage" in str(found)


def test_idle_cores_are_read_for_the_allowed_ones(monkeypatch, tmp_path):
    rows = [
        f"cpu{name} 9 9 9 {idle} 100 9 9 50 0 0" for name, idle in (("", 9), (0, 200), (1, 700))
    ]
    (tmp_path / "stat").write_text("\n".join([*rows, "intr 1 2"]))
    monkeypatch.setattr(machine, "_CORE_TIMES", tmp_path / "stat")
    monkeypatch.setattr(machine, "allowed_cores", lambda: {1})
    assert machine.read_core_times() == pytest.approx((8.0, 0.5))
