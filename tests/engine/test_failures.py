import signal
import threading
import traceback

import pytest

from dataloader import DataLoaderError, Loader, WorkerTimeoutError
from dataloader.engine import lifecycle
from dataloader.engine.window import Window
from tests.helpers import Numbers, raises, values, workers

both = pytest.mark.parametrize("num_workers", [0, 2])


class TwoArguments(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


@both
def test_an_error_comes_in_order_as_itself_and_loses_only_its_batch(num_workers):
    dataset = Numbers(8, {3: raises(lambda: TwoArguments(7, "bad"))})
    batches = iter(Loader(dataset, 2, num_workers=num_workers))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(TwoArguments) as caught:
        next(batches)
    assert workers() == []
    assert caught.value.code == 7
    assert caught.value.__notes__ == ["Raised while loading sample 3 of Numbers."]
    assert "__getitem__" in "".join(traceback.format_tb(caught.tb))
    assert values(batches) == [[4, 5], [6, 7]]


@both
def test_stop_iteration_does_not_end_the_epoch(num_workers):
    with pytest.raises(DataLoaderError, match=r"StopIteration .* sample 5"):
        list(Loader(Numbers(hooks={5: raises(StopIteration)}), num_workers=num_workers))
    with pytest.raises(DataLoaderError, match=r"StopIteration .* samples \[0, 1\]"):
        list(Loader(Numbers(), 2, collate_fn=lambda _: next(iter([])), num_workers=num_workers))


@both
def test_system_exit_in_a_worker_is_an_error(num_workers):
    with pytest.raises(DataLoaderError if num_workers else SystemExit, match="sample 1"):
        list(Loader(Numbers(hooks={1: raises(SystemExit)}), num_workers=num_workers))
    assert workers() == []


@pytest.mark.parametrize(
    ("raised", "seen"), [(KeyError, KeyError), (StopIteration, DataLoaderError)]
)
def test_an_error_in_worker_init_fn_reaches_the_caller(raised, seen):
    with pytest.raises(seen):
        list(Loader(Numbers(), num_workers=2, worker_init_fn=lambda _: raises(raised)()))


@both
def test_a_samplers_error_comes_after_the_batches_before_it(num_workers):
    def sampler():
        yield from (0, 1)
        raise KeyError("sampler")

    batches = iter(Loader(Numbers(), sampler=sampler(), num_workers=num_workers))
    assert values([next(batches), next(batches)]) == [[0], [1]]
    with pytest.raises(KeyError, match="sampler"):
        next(batches)
    assert workers() == []


def test_an_interrupted_sampler_does_not_pass_for_a_finished_epoch():
    def sampler():
        yield 0
        raise KeyboardInterrupt

    batches = iter(Loader(Numbers(), sampler=sampler()))
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    with pytest.raises(DataLoaderError, match="interrupted"):
        next(batches)


@pytest.mark.parametrize("step", ["issue", "settle"])
def test_an_interrupt_with_a_batch_in_hand_is_reported(step, monkeypatch):
    batches = iter(Loader(Numbers()))
    real = getattr(Window, step)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Window, step, lambda *args: (real(*args), raises(KeyboardInterrupt)()))
        next(batches)
    with pytest.raises(DataLoaderError, match="interrupted"):
        next(batches)


def test_a_timeout_shows_where_the_worker_is_and_loses_nothing(gate, monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", 0)
    batches = iter(Loader(Numbers(3, {0: gate}), num_workers=2, timeout=0.5))
    gate.wait()
    with pytest.raises(WorkerTimeoutError, match=r"(?s)worker 0 .* \[0\].*opened\.wait") as caught:
        next(batches)
    assert isinstance(caught.value, RuntimeError)  # as with torch
    assert values(batches) == [[0], [1], [2]]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@both
def test_ctrl_c_joins_the_workers_and_loses_nothing(num_workers):
    armed, sent = threading.Event(), []

    def interrupt():
        if not sent:
            sent.append(armed.wait(30))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    batches = iter(Loader(Numbers(4, {0: interrupt}), num_workers=num_workers))
    with pytest.raises(KeyboardInterrupt):
        armed.set()
        next(batches)
    assert values(batches) == [[0], [1], [2], [3]]
    assert workers() == []


def test_a_thread_that_cannot_start_leaves_none_behind(monkeypatch):
    start = threading.Thread.start

    def start_one(thread):
        if workers():
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_one)
    with pytest.raises(RuntimeError, match="can't start"):
        iter(Loader(Numbers(), num_workers=2))
    assert workers() == []
