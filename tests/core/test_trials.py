"""The registry of trials, and the rows that stand in for other libraries' functions."""

import inspect
import pickle
import sys

import pytest
import torchvision.transforms

import dataloader
from dataloader.core import trials
from dataloader.core.stand_ins import StandIn
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported


def test_a_trial_runs_once_for_each_key_and_an_error_only_declines(monkeypatch):
    monkeypatch.setattr(trials, "TRIALS", {})
    tried = []

    @Trial
    def share(count, note):
        tried.append(note)
        return 6 // count

    assert [share(2, note="a"), share(2, note="b"), share(3, note="c")] == [3, 3, 2]
    assert "ZeroDivisionError" in share(0, note="d").reason and share(0, note="e")
    assert tried == ["a", "c", "d"] and list(trials.TRIALS.values()) == [share]


def test_the_kernel_and_the_translators_share_the_registry():
    dataloader.fuse(torchvision.transforms.Compose([torchvision.transforms.ToTensor()]))
    used = {name.split(".")[1] for name, trial in trials.TRIALS.items() if trial.outcomes}
    assert {"pixels", "translators"} <= used


def double(number, *, times=2):
    return number * times


@pytest.fixture
def row(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "double", double)  # This puts it back afterwards.
    return {"name": "double", "serves": lambda number, **named: not named, "ours": str}


def test_a_stand_in_serves_only_its_own_arguments(row):
    original = double
    for _ in range(2):
        StandIn(__name__, **row).install()
    assert (double(3), double(3, times=3), double.__wrapped__) == ("3", 9, original)
    assert inspect.signature(double) == inspect.signature(original)
    assert pickle.loads(pickle.dumps(double)) is double


def test_a_stand_in_needs_its_trial_and_imports_nothing(row):
    StandIn(__name__, **row, trial=lambda: Unsupported("it differs")).install()
    StandIn("this", **row).install()
    assert double(3) == 6 and "this" not in sys.modules
