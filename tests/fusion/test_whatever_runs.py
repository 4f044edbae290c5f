"""Programs that reach into torch's loader, or run it in unusual ways."""

import multiprocessing.context
import queue
import threading

import pytest
import torch
import torch.utils.data as base
from PIL import Image
from torchvision import transforms as t

from dataloader import DataLoader, DataLoaderError, WorkerDiedError
from dataloader.engine import lifecycle
from tests.helpers import PATIENCE, Made, SharedGate, children, values
from tests.images import noise

compiles = pytest.mark.filterwarnings("ignore")


def both(run):
    found = []
    for kind in (DataLoader, base.DataLoader):
        torch.manual_seed(0)
        found.append(run(kind))
    return found


@compiles
@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_in_a_compiled_function(workers):
    @torch.compile(backend="eager")
    def weighted(loader):
        total = torch.zeros(())
        for x in loader:
            total = total * 2 + x.sum()
        return total + next(iter(loader))[0] * len(loader)

    ours, theirs = both(lambda kind: weighted(kind(range(8), 2, True, num_workers=workers)))
    assert ours == theirs


@compiles
def test_a_compiled_transform(tmp_path):
    noise(128, 128).save(tmp_path / "a.jpg")
    steps = t.Compose([t.Resize(32), t.RandomHorizontalFlip(), t.ToTensor()])
    compiled = torch.compile(steps, backend="eager")
    photos = Made(4, lambda _: compiled(Image.open(tmp_path / "a.jpg").convert("RGB")))
    ours, theirs = both(lambda kind: values(kind(photos, 2, num_workers=1)))
    assert ours == theirs


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_are_ended_through_torchs_private_names(persistent):
    loader = DataLoader(range(80), 2, num_workers=2, persistent_workers=persistent)
    next(batches := iter(loader))
    assert {worker.pid for worker in batches._workers} == children()
    for worker in batches._workers[:1]:
        assert worker.is_alive()
        worker.terminate()
        worker.join(PATIENCE)
        assert not worker.is_alive()
    batches._shutdown_workers()
    assert children() == set() and len(list(loader)) == 40
    loader.close()
    assert not hasattr(iter(DataLoader(range(2))), "_workers")


class ThreadsAsProcesses(multiprocessing.context.SpawnContext):
    """MONAI's `use_thread_workers` passes such a context."""

    class Process(threading.Thread):
        pid = property(id)

        def run(self):
            super().run()
            base._utils.worker._worker_info = None

    class Queue(queue.Queue):
        close = cancel_join_thread = lambda self: None

    Event = threading.Event


class OwnIterator(DataLoader):
    def _get_iterator(self):
        return base.dataloader._MultiProcessingDataLoaderIter(self)


@pytest.fixture
def torchs_workers(monkeypatch):
    """torch's worker takes the process for its own, even on a thread."""
    monkeypatch.setattr(base._utils.signal_handling, "_set_worker_signal_handlers", lambda: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda **k: DataLoader(base.datapipes.iter.IterableWrapper(range(4)), 2, **k), "datapipe"),
        (
            lambda **k: DataLoader(
                range(4), 2, num_workers=1, multiprocessing_context=ThreadsAsProcesses(), **k
            ),
            "multiprocessing_context",
        ),
        (
            lambda **k: OwnIterator(range(4), 2, num_workers=1, persistent_workers=True, **k),
            "own iterator",
        ),
    ],
)
def test_torchs_iterator_serves_what_ours_cannot(make, reason, capsys, torchs_workers):
    loader = make()
    assert values(loader) == values(loader) == [[0, 1], [2, 3]] and len(loader) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "torch's own iterator serves" in line and reason in line
    with pytest.raises(DataLoaderError, match="cannot save"):
        loader.state_dict()
    with pytest.raises(DataLoaderError, match="has no seed"):
        iter(make(seed=0))
    loader._iterator = None


def test_augmentation_after_a_break_is_torchs_though_break_came_first(monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", PATIENCE)

    def after_break(kind):
        gate = SharedGate()

        def sample(index):
            if index == 4:
                gate()
            return torch.rand(()).item()

        loader = kind(Made(24, sample), 4, num_workers=1, persistent_workers=True)
        for _ in loader:
            gate.wait()
            break  # It returns while that sample still waits.
        gate.opened.release()
        return values(loader)

    ours, theirs = both(after_break)
    assert ours == theirs


def test_a_worker_that_is_terminated_in_a_sample_loses_no_batch_silently():
    gate = SharedGate()
    with iter(DataLoader(Made(4, lambda _: gate() or 0), num_workers=1)) as batches:
        gate.wait()
        batches._workers[0].terminate()
        with pytest.raises(WorkerDiedError):
            next(batches)
