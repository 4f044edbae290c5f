"""The advice for made-up loops of ten seconds, on a machine with eight cores."""

from types import SimpleNamespace

import pytest

from dataloader.core.image_counts import ImageCounts
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Report, Usage
from dataloader.core.unsupported import Unsupported
from dataloader.stats import advice, cache_advice, options_advice, summary, workload
from dataloader.stats.budget import TimingBudget
from dataloader.stats.collector import Circumstances, StatsCollector
from dataloader.stats.cores import CoreUse

PLAIN = Unsupported("")
TUNED = SimpleNamespace(description="")


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    for module in (advice, workload):
        monkeypatch.setattr(module, "count_cores", lambda: 8)
    monkeypatch.setattr(workload, "allowed_cores", lambda: range(8))
    monkeypatch.setattr(workload, "cpu_quota", lambda: 8)
    monkeypatch.setattr(options_advice, "cores_of_rank", lambda: 8)
    monkeypatch.setattr(cache_advice, "free_memory", lambda: 16e9)
    monkeypatch.setattr(summary, "confinement", lambda *_: "")


def report(
    workers,
    steps,
    *,
    waited=10.0,
    startup=0.0,
    running=1.0,
    queued=0.0,
    own=0.0,
    idle=0.0,
    backend="process",
    route=PLAIN,
    images=None,
    remedy=None,
    batches=100,
    is_watched=True,
    **circumstances,
):
    """`steps` has the seconds of all workers together."""
    options = LoaderOptions(backend if workers else "inline", workers, persistent=not startup)
    budget = TimingBudget()
    totals = StatsCollector(options, route, Circumstances(**circumstances), budget)
    counts = ImageCounts(measured_samples=1, measured_bytes=500_000, **images or {})
    whole = {"dataset": sum(steps.values())} if route is not TUNED else steps
    timed = steps if route is not TUNED else {}
    usage = Usage(1.0, running, queued)
    totals.add(Report(whole, samples=1000, usage=usage, step_seconds=timed, images=counts), 0)
    vars(totals).update(span=10.0, waited=waited, startup=startup, batches=batches, first_loading=0)
    totals.core_watch.use = lambda: CoreUse(own, idle, stolen=0.0) if is_watched else None
    return summary.summarize(totals, remedy)


def test_a_loop_that_keeps_up_needs_nothing():
    found = report(2, {"work": 5}, waited=0.1, idle=6)
    assert found.verdict.startswith("The loop hardly waited") and "change nothing" in found.advice
    assert (found.expected_gain, found.advised_options) == (1, None)


def test_idle_cores_get_workers():
    found = report(2, {"work": 20}, idle=6)
    assert found.advised_options == {"num_workers": 8}
    assert found.expected_gain == pytest.approx(4, abs=0.02) and "about 4.0x" in found.advice


def test_no_more_workers_than_the_loop_can_use():
    found = report(0, {"work": 5}, waited=5, own=1, idle=7)
    assert found.advised_options == {"num_workers": 1}
    assert found.expected_gain == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("workers", [0, 1, 4])
def test_a_busy_machine_gets_no_more_workers(workers):
    own = 0 if workers else 0.5
    found = report(workers, {"fused hue": 10 * (workers or 1)}, running=0.5, queued=0.5, own=own)
    assert "num_workers" not in found.advice and "storage" not in found.advice
    assert "waits for a core for 50% of its time, as other work keeps" in found.advice


def test_cores_that_others_use_are_not_counted_on():
    assert report(2, {"fused hue": 20}, idle=1).advised_options == {"num_workers": 3}


def test_slow_storage_gets_more_workers_than_there_are_cores():
    found = report(8, {"read": 72, "work": 8}, running=0.1, idle=7)
    assert found.advised_options["num_workers"] > 8
    assert "waits for storage for 90%" in found.advice and "a core" not in found.advice


def test_a_wait_outside_the_readers_is_not_blamed_on_storage():
    assert "such as a lock" in report(2, {"work": 20}, running=0.1, idle=7).advice


def test_a_stream_gets_no_workers_that_might_repeat_it():
    alone = report(0, {"work": 10}, own=1, idle=7, is_stream=True)
    assert "get_worker_info" in alone.advice and not alone.advised_options
    assert "num_workers" not in report(2, {"work": 20}, idle=6, is_stream=True).advice


def test_very_cheap_batches_need_no_workers():
    cheap = {"batches": 140_000, "own": 1, "idle": 6}
    assert report(2, {"work": 3}, **cheap).advice.startswith("Set num_workers=0")
    assert "num_workers" not in report(0, {"work": 8}, **cheap).advice


def test_decoding_gets_a_cache():
    found = report(8, {"decode": 60, "work": 20})
    assert found.advised_options == {"cache": "memory"} and "500.0 MB" in found.advice
    assert found.expected_gain == pytest.approx(4, abs=0.1)


def test_a_cache_too_large_for_memory_goes_into_a_folder():
    found = report(8, {"decode": 60, "work": 20}, length=1_000_000)
    assert "cache=FOLDER" in found.advice and "500.0 GB" in found.advice


def test_a_cache_that_is_there_is_not_advised():
    found = report(8, {"decode": 60, "work": 20}, remedy="raise cache_size")
    assert found.advice.startswith("Raise cache_size.") and not found.advised_options


def test_an_option_comes_before_the_tuned_path():
    route = Unsupported("the transform, Blur, is unknown", "drop Blur")
    assert report(2, {"Blur": 20}, idle=6, route=route).advised_options == {"num_workers": 8}
    assert report(8, {"Blur": 80}, route=route).advice.startswith("Drop Blur.")


def test_a_slow_step_comes_before_an_option_that_gains_little():
    found = report(8, {"Blur": 70, "decode": 10})
    assert found.advice.startswith("Make 'Blur' cheaper") and "about 1.8x" in found.advice


def test_slow_starts_get_persistent_workers():
    found = report(8, {"fused hue": 80}, startup=10)
    assert found.advised_options == {"persistent_workers": True}
    assert found.expected_gain == pytest.approx(2, abs=0.02)


def test_threads_that_wait_for_the_gil_become_processes():
    found = report(4, {"work": 40}, running=0.25, own=1, idle=7, backend="thread")
    assert found.advised_options == {"backend": "process"}


def test_a_short_loop_does_not_take_the_gil_for_a_server():
    found = report(
        8, {"transform": 80}, running=0.6, backend="thread", route=TUNED, is_watched=False
    )
    assert not found.advised_options and "a server" not in found.advice


def test_a_short_loop_does_not_count_on_idle_cores():
    found = report(1, {"transform": 10}, backend="thread", route=TUNED, is_watched=False)
    assert not found.advised_options and "too short to tell" in found.advice


def test_idle_workers_get_larger_batches():
    assert report(8, {"work": 8}, idle=6).advice.startswith("Use larger batches")


def test_our_own_work_is_not_for_the_user_to_make_cheaper():
    found = report(8, {"transform": 80}, route=TUNED)
    assert found.advice.startswith("No option would gain") and found.expected_gain == 1


@pytest.mark.parametrize(
    ("steps", "images", "words"),
    [
        ({"decode": 9, "work": 1}, {"opened": 9}, "left to another library"),
        ({"decode": 9}, {"opened": 9, "read": 9, "whole_decoder": "OpenCV"}, "OpenCV has to give"),
        ({"Blur": 9}, {"opened": 9, "whole_decoder": "OpenCV"}, "(Blur), as nothing is fused on"),
        ({"Blur": 9}, {"opened": 9, "whole_decoder": "torchvision"}, "steps on tensors"),
        ({"Blur": 5, "fused hue": 5}, {}, "as written takes 50%"),
    ],
)
def test_a_small_gain_is_explained(steps, images, words):
    found = report(1, steps, images=images)
    (limit,) = found.limits
    assert words in limit and limit in str(found)


def test_a_full_gain_needs_no_excuse():
    assert not report(1, {"decode": 6, "fused hue": 4}, images={"opened": 9, "read": 9}).limits
