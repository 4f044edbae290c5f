import gc
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest

from dataloader import DataLoader, DataLoaderError, Loader
from dataloader.engine import lifecycle
from dataloader.workers import thread as thread_backend
from dataloader.workers import worker_thread
from dataloader.workers.mailbox import take
from tests.helpers import (
    FREE_THREADED,
    PATIENCE,
    Gate,
    Numbers,
    join_workers,
    raises,
    run_python,
    values,
    workers,
)

pytestmark = pytest.mark.usefixtures("no_gc")
persistence = pytest.mark.parametrize("persistent", [False, True])


def replace_until(monkeypatch, until):
    for module in (thread_backend, worker_thread):
        monkeypatch.setattr(module, "until", until)


@pytest.fixture(params=[Loader, DataLoader])
def make(request):
    def make(dataset=None, persistent=False, **options):
        return request.param(
            dataset or Numbers(100), num_workers=2, persistent_workers=persistent, **options
        )

    return make


@pytest.fixture
def waits(monkeypatch):
    """The deadlines that were waited for. The waits themselves take no time."""
    deadlines = []
    replace_until(monkeypatch, lambda deadline: deadlines.append(deadline) or 0)
    return deadlines


def test_the_last_batch_joins(make):
    batches = iter(make(Numbers(2)))
    next(batches)
    assert len(workers()) == 2
    next(batches)
    assert workers() == []


def test_break_joins(make):
    loader = make()
    for _ in enumerate(loader):
        assert len(workers()) == 2
        break
    assert workers() == []


def test_an_exception_in_the_loop_joins_although_its_traceback_is_kept(make):
    with pytest.raises(KeyError) as caught:
        for _ in make():
            raise KeyError
    assert workers() == [] and caught.tb


@pytest.mark.parametrize("source", [iter, lambda loader: loader.cycle()])
def test_close_with_and_del_join(make, source):
    loader = make()
    with source(loader) as batches:
        assert len(workers()) == 2
    assert workers() == [] and next(batches, "over") == "over"
    batches.close()

    batches = source(loader)
    del batches
    assert workers() == []


@persistence
def test_collecting_a_cycle_joins_even_if_it_runs_through_the_workers_job(make, persistent):
    class Trainer:
        def __init__(self):
            self.loader = make(Numbers(2), persistent, collate_fn=self.collate)
            self.loader.dataset.owner = self
            self.batches = self.loader.cycle()

        def collate(self, samples):
            return samples

    trainer = Trainer()
    run = trainer.batches._prefetcher
    while len(run._ready) < 4:  # a busy worker rightly keeps the job alive
        assert run._receive(PATIENCE) is not None
    del trainer, run
    assert len(workers()) == 2
    gc.collect()
    assert workers() == []


@persistence
def test_an_iterator_may_be_finalized_on_its_own_worker(make, persistent, gate, waits):
    holder = []
    dataset = Numbers(100, {0: lambda: (gate(), holder.clear())})
    holder.append(iter(make(dataset, persistent)))
    gate.opened.set()
    join_workers()
    assert waits == [] or FREE_THREADED  # There, the thread that made an object frees it.


@persistence
def test_queued_work_is_cancelled_between_samples(make, persistent, gate, waits):
    dataset = Numbers(100, {1: gate})
    with make(dataset, persistent, batch_size=10) as loader, iter(loader):
        gate.wait()
    gate.opened.set()
    join_workers()
    assert [key for key in dataset.loaded if key // 10 % 2 == 0] == [0, 1]


@persistence
def test_leaving_waits_for_the_sample_in_progress(make, persistent, gate, monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", PATIENCE)
    dataset = Numbers(1, {0: gate})
    with make(dataset, persistent) as loader:
        batches = iter(loader)
        gate.wait()
        replace_until(monkeypatch, lambda _: gate.opened.set() or PATIENCE)
        batches.close()
        assert dataset.loaded == [0]


def test_persistent_workers_survive_break_and_errors(make):
    loader = make(Numbers(4, {3: raises(KeyError)}), persistent=True)
    for _ in loader:
        break
    before = workers()
    with pytest.raises(KeyError):
        list(loader)
    assert workers() == before and len(before) == 2
    del loader
    assert workers() == []


def test_a_finished_iterator_does_not_keep_persistent_workers(make):
    batches = iter(make(Numbers(9), persistent=True))
    assert len(workers()) == 2 and len(list(batches)) == 9
    assert workers() == []


@persistence
def test_closing_a_loader_joins_and_leaves_it_usable(make, persistent):
    with make(Numbers(9), persistent) as loader:
        finished, unfinished = iter(loader), iter(loader)
        list(finished)
    assert workers() == [] and list(finished) == []
    with pytest.raises(DataLoaderError, match="loader was closed"):
        next(unfinished)
    assert len(list(loader)) == 9
    loader.close()
    loader.close()
    assert workers() == []


def test_close_wakes_a_waiting_consumer(make, gate, waits):
    batches = iter(make(Numbers(9, {0: gate})))
    asking = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(lambda: asking.set() or list(batches))
        assert asking.wait(PATIENCE)
        batches.close()
        assert asked.result(PATIENCE) == []


@persistence
def test_stuck_samples_share_one_deadline_and_end_by_themselves(make, persistent, waits):
    gates = {0: Gate(), 1: Gate()}
    loader = make(Numbers(9, gates), persistent)
    batches = iter(loader)
    for gate in gates.values():
        gate.wait()
    del batches, loader
    assert len(set(waits)) == 1
    assert len(workers()) == 2
    for gate in gates.values():
        gate.opened.set()
    join_workers()


def test_a_stuck_persistent_worker_does_not_hold_up_the_next_epoch(make, gate):
    with make(Numbers(4, {0: gate}), persistent=True) as loader:
        with iter(loader):
            gate.wait()
        stuck = next(t for t in workers() if t.name.endswith("0"))
        assert values(loader) == [[0], [1], [2], [3]]
        gate.opened.set()
        stuck.join(PATIENCE)
        assert len(workers()) == 2
        assert values(loader) == [[0], [1], [2], [3]]


def test_a_stuck_sample_does_not_hold_up_another_iterator(make, gate):
    dataset = Numbers(8, {0: gate})
    with make(dataset, persistent=True) as loader:
        stuck = iter(loader)
        gate.wait()
        other = iter(loader)
        stuck.close()
        assert len(list(other)) == 8 and dataset.loaded.count(0) == 1
        gate.opened.set()


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "backend": "process"}]
)
def test_a_caught_error_keeps_none_of_the_callers_frames(make, options):
    def evaluate():
        loader = make(persistent=True)
        list(loader)
        with suppress(KeyError):
            list(Loader(Numbers(hooks={1: raises(KeyError)}), **options))

    evaluate()
    assert workers() == []


def test_an_interrupted_close_can_be_finished(make, monkeypatch):
    batches = iter(make())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(thread_backend.ThreadPool, "signal", lambda *_: raises(KeyboardInterrupt)())
        batches.close()
    del batches
    assert workers() == []


def test_exit_does_not_abort_while_a_thread_is_inside_torch():
    done = run_python("""
        import threading, torch
        from dataloader import DataLoader

        reached = threading.Event()
        class Busy:
            def __len__(self): return 1
            def __getitem__(self, i):
                while True:
                    reached.set()
                    torch.ones(200, 200) @ torch.ones(200, 200)

        with iter(DataLoader(Busy(), num_workers=1, backend="thread")):
            reached.wait()
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_exit_is_quiet_and_does_not_wait_for_stuck_samples():
    done = run_python("""
        import atexit, threading
        from dataloader import Loader

        reached = threading.Semaphore(0)
        class Stuck:
            def __len__(self): return 9
            def __getitem__(self, i): reached.release(); threading.Event().wait()

        atexit.register(lambda: print(threading.active_count()))
        stuck = iter(Loader(Stuck(), num_workers=2, backend="thread"))
        reached.acquire(), reached.acquire()
        idle = Loader(range(9), num_workers=2, persistent_workers=True, backend="thread").cycle()
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3\n", "")


@pytest.mark.timeout(30)
@pytest.mark.parametrize("timeout", [0, 1e-9])
def test_a_wait_whose_time_is_over_ends(timeout):
    for _ in range(3000):
        with pytest.raises(queue.Empty):
            take(queue.SimpleQueue(), timeout)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("backend", ["thread", "process"])
def test_a_forked_child_gets_its_own_workers(backend):
    done = run_python(f"""
        import multiprocessing, os, sys
        from dataloader import Loader

        multiprocessing.set_start_method("fork")
        loader = Loader(range(9), None, num_workers=2, persistent_workers=True, backend="{backend}")
        batches = iter(loader)
        next(batches)
        child = os.fork()
        if child:
            assert os.waitpid(child, 0)[1] == 0
        assert list(batches) == list(range(1, 9)) and list(loader) == list(range(9))
        print("ok")
    """)
    assert done.stdout == "ok\nok\n", done.stderr


@pytest.mark.parametrize("grace", [None, lifecycle.FAREWELL])
def test_what_a_sample_stopped_is_awaited_by_its_own_loop_and_under_its_deadline(make, gate, grace):
    waiters = []
    work = mock.Mock(wait=lambda latest: waiters.append((threading.current_thread(), latest)))
    scope = lifecycle.Scope(work)
    scope.add(work)
    batches = iter(make(Numbers(100, {0: lambda: (scope.close(grace), gate())})))
    gate.wait()
    assert len(list(make(Numbers(4)))) == 4
    assert work.signal.call_count == 1 and waiters == []
    gate.opened.set(), next(batches)
    now = time.monotonic()
    with mock.patch.object(lifecycle, "time", mock.Mock(monotonic=lambda: now)):
        batches.close()
    assert waiters == ([] if grace else [(threading.current_thread(), now + lifecycle.GRACE)])
    assert work.signal.call_count == 1


def test_a_stuck_inner_loop_gets_no_more_time_at_the_end_of_the_outer_epoch(
    make, gate, monkeypatch
):
    inner = iter(make(Numbers(100, {0: gate})))
    gate.wait()
    monkeypatch.setattr(lifecycle, "GRACE", 0.001)
    stuck, timeouts = workers(), []
    for thread in stuck:
        thread.join = timeouts.append
    assert len(list(make(Numbers(4, {0: inner.close})))) == 4
    for thread in stuck:
        del thread.join
    assert len(timeouts) == 2 and max(timeouts) <= 0.001
