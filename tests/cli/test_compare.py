"""What `dataloader run --compare` finds, and that the script cannot tell that it has run."""

import multiprocessing
import os
import random
import sqlite3
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

from dataloader import DataLoader, DistributedSampler, ImageListDataset, IterableDataset, Preprocess
from dataloader.core import generators
from dataloader.core.worker_info import process_worker
from dataloader.torch.takeover.compare import Comparer, compare, copies, trials
from tests.helpers import Made

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """The datasets are short, so they are compared whole however long that takes."""
    monkeypatch.setattr(trials, "_RECORDING", 100)
    monkeypatch.setattr(trials, "_WARMING_UP", 0)
    monkeypatch.setattr(trials, "_TIMING", 0.01)


def noisy(row):
    return torch.rand(9) + random.random() + np.random.rand(), row


def is_ours():
    return bool(process_worker)


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"shuffle": True, "num_workers": 2, "generator": torch.Generator().manual_seed(1)},
        {"num_workers": 1, "persistent_workers": True, "collate_fn": list},
        {"sampler": DistributedSampler(range(12), 2, 1), "num_workers": 1},
    ],
)
def test_equal_batches_and_both_rates(options):
    loader = DataLoader(Made(12, noisy), 3, **options)
    before = generators.encode(generators.get_states(generators.global_generators()))
    found = compare(loader)
    assert (found.result, found.batches) == ("equal", len(loader))
    assert found.ratio == found.rate / found.torch_rate > 0
    assert generators.encode(generators.get_states(generators.global_generators())) == before


@dataclass
class Record:
    name: str
    picture: Image.Image


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda odd: (torch.full([9], 1.0 + odd), 0), {}, "field [0] of batch"),
        (lambda odd: (0, int(odd)), {}, "has 0 with torch, and 1 here"),
        (lambda odd: {"a": 0, "b": "xy"[odd]}, {}, "has 'x' with torch, and 'y' here"),
        (lambda odd: torch.tensor(-0.0 if odd else 0.0), {}, "and -0.0 here"),
        (lambda odd: [np.full(3, odd)], {"collate_fn": list}, "True, True, True here"),
        (lambda odd: Record("", Image.new("L", (2, 2), odd)), {"collate_fn": list}, ".picture"),
    ],
)
def test_a_planted_difference_names_its_sample(make, options, words):
    dataset = Made(12, lambda row: make(row == 7 and is_ours()))
    found = compare(DataLoader(dataset, 3, shuffle=True, num_workers=2, **options))
    assert found.result == "different" and found.ratio
    assert "sample 7, at place" in found.explanation and words in found.explanation


def test_another_type_or_an_error_is_a_difference():
    wider = Made(4, lambda row: np.ones(2, np.float64 if is_ours() else np.float32))
    assert "float32 and shape (2, 2)" in compare(DataLoader(wider, 2, num_workers=1)).explanation
    failing = Made(4, lambda row: 1 / (row != 3 or not is_ours()))
    found = compare(DataLoader(failing, 2, num_workers=1))
    assert "at batch 1, the loop goes on with torch, and raises ZeroDivision" in found.explanation


def test_an_error_in_both_is_left_to_the_script():
    found = compare(DataLoader(Made(4, lambda row: 1 / row), 2, num_workers=1))
    assert found.result == "not compared" and "ZeroDivisionError" in found.explanation


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_that_do_not_repeat_under_torch(workers):
    found = compare(DataLoader(Made(4, lambda _: os.urandom(8).hex()), 2, num_workers=workers))
    assert found.result == "not repeatable" and "sample 0" in found.explanation


class Holding:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 8

    def __getitem__(self, row):
        return self.rng.random()


def test_a_held_generator_is_a_mended_fault():
    found = compare(DataLoader(Holding(), 2, num_workers=2))
    assert found.result == "mended" and "rng" in found.explanation


def test_a_generator_that_is_not_drawn_from_excuses_nothing():
    (dataset := Made(4, lambda _: is_ours())).rng = random.Random(0)
    assert compare(DataLoader(dataset, 2, num_workers=2)).result == "different"


def test_a_doubled_stream_is_a_mended_fault():
    found = compare(DataLoader(Stream(lambda: range(8)), 2, num_workers=2))
    assert found.result == "mended" and "whole stream" in found.explanation


def test_a_shared_offset_is_a_mended_fault(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(99)))
    with open(tmp_path / "bytes", "rb", buffering=0) as file:
        found = compare(DataLoader(Made(8, lambda _: file.read(1)), 2, num_workers=2))
        assert file.tell() == 0
    assert found.result == "mended" and "offset" in found.explanation


def test_nothing_that_the_script_shares_with_a_fork_changes(tmp_path):
    def load(row):
        with count.get_lock():
            count.value += 1
        shared.add_(1)
        log.write(b"loaded")
        return os.read(reader, 1)

    count, shared = multiprocessing.Value("i"), torch.zeros(3).share_memory_()
    reader, writer = os.pipe()
    os.write(writer, b"waiting")
    with open(tmp_path / "log", "wb", buffering=0) as log:
        assert compare(DataLoader(Made(4, load), 2, num_workers=1)).result == "equal"
    assert (count.value, shared.sum(), os.read(reader, 99)) == (0, 0, b"waiting")
    assert not (tmp_path / "log").read_bytes()
    os.close(reader)
    os.close(writer)


def test_a_write_to_large_shared_memory_stops_the_trial(monkeypatch):
    monkeypatch.setattr(copies, "_COPIED_BYTES", 1 << 20)
    shared = torch.zeros(1 << 20).share_memory_()
    found = compare(DataLoader(Made(4, lambda row: shared[:1].add_(1)), 2))
    assert found.result == "not compared" and "shared memory" in found.explanation
    assert not shared.any()


def test_a_managers_queue_is_left_alone():
    with multiprocessing.Manager() as manager:
        (queue := manager.Queue()).put(1)
        found = compare(DataLoader(Stream(lambda: [queue.get()])))
        assert found.result == "not compared" and queue.qsize() == 1


def test_a_trial_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(copies, "_PATIENCE", 1)
    never = multiprocessing.Semaphore(0)
    found = compare(DataLoader(Made(4, lambda _: never.acquire()), 2))
    assert found.result == "not compared" and "did not finish" in found.explanation


def test_options_that_torch_lacks_are_left_out_and_named():
    found = compare(DataLoader(Made(6, noisy), 3, True, seed=1, batch_transform=len))
    assert (found.result, found.left_out) == ("equal", ("batch_transform", "seed"))


def test_each_dataset_is_compared_once_and_only_the_first_few():
    class Listener(list):
        def note_start(self, loader):
            pass

        def note_comparison(self, loader, comparison):
            self.append(comparison.result)

    comparer = Comparer(results := Listener())
    datasets = [Made(1, int) for _ in range(8)]
    for dataset in datasets:
        for _ in range(2):
            comparer.before_loop(DataLoader(dataset))
    assert results == ["equal"] * 5 + ["not compared"]


def test_a_deadlock_ends_the_trial_early():
    (held := threading.Lock()).acquire()
    found = compare(DataLoader(Made(4, lambda _: held.acquire()), 2))
    assert found.result == "not compared" and "deadlocked" in found.explanation


def test_no_file_that_is_open_for_both_is_written(tmp_path):
    database = sqlite3.connect(tmp_path / "rows.db", isolation_level=None)
    database.execute("create table seen (row)")
    with open(tmp_path / "log", "a+b", buffering=0) as log:
        writers = [
            lambda _: log.write(b"loaded"),
            lambda row: database.execute("insert into seen values (?)", [row]).rowcount,
        ]
        results = [compare(DataLoader(Made(4, write), 2)).result for write in writers]
    reading = Made(4, lambda _: database.execute("select count(*) from seen").fetchone())
    assert results == ["not compared"] * 2 and compare(DataLoader(reading, 2)).result == "equal"
    assert reading[0] == (0,) and not (tmp_path / "log").read_bytes()
    database.close()


def test_a_generator_excuses_no_other_difference():
    rng = np.random.default_rng(0)
    dataset = Made(8, lambda _: (rng.random(), is_ours()))
    assert compare(DataLoader(dataset, 2, num_workers=2)).result == "different"


def test_a_generator_that_the_first_sample_makes_is_a_mended_fault():
    class Late(Holding):
        def __init__(self):
            self.rng = None

        def __getitem__(self, row):
            self.rng = self.rng or np.random.default_rng(0)
            return self.rng.random()

    assert compare(DataLoader(Late(), 2, num_workers=2)).result == "mended"


def test_a_stream_over_an_inherited_file_has_two_mended_faults(tmp_path):
    # Lines of eight bytes end where a read does, so torch's racing workers cannot tear one.
    (tmp_path / "lines").write_text("".join(f"{number:07}\n" for number in range(20_000)))
    with open(tmp_path / "lines") as file:
        found = compare(DataLoader(Stream(lambda: map(int, file)), 1000, num_workers=2))
    assert found.result == "mended"


def test_keys_may_be_iterators():
    class Batches:
        def __iter__(self):
            return (iter(range(start, start + 2)) for start in (0, 2))

    found = compare(DataLoader(Made(4, noisy), batch_sampler=Batches()))
    assert found.result == "equal" and found.ratio


def test_a_later_error_in_both_is_told_briefly(index):
    (index.parent / "img/5.png").write_text("damaged")
    images = ImageListDataset(index, transform=Preprocess(8))
    found = compare(DataLoader(images, 2, num_workers=1))
    assert (found.result, found.batches, found.ratio) == ("equal", 2, None)
    assert "5.png" in found.explanation and "Traceback" not in found.explanation


def test_the_scripts_cache_stays_empty(index):
    def load(row):
        return np.array(Image.open(index.parent / "img/1.png").resize((4, 4)))

    loader = DataLoader(Made(1, load), num_workers=1, cache="memory")
    assert compare(loader).cached_rate > 0
    list(loader)
    assert loader.stats().cached_share == 0
