import builtins
import ctypes
import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from dataloader import DataLoader, DataLoaderError, WorkerDiedError, WorkerTimeoutError
from tests.helpers import PATIENCE, Numbers, SharedGate, children, raises, run_python, values


def load(dataset, **options):
    return DataLoader(dataset, **{"num_workers": 2, "backend": "process", **options})


def failure(make_error):
    with pytest.raises(BaseException) as caught:
        list(load(Numbers(hooks={5: raises(make_error)}), batch_size=2))
    assert children() == set()
    return caught.value


class TwoArguments(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


class Reworded(OSError):
    __slots__ = ("slot",)

    def __init__(self, name):
        super().__init__(2, f"no {name}", name)
        self.slot = 4


@dataclasses.dataclass
class Record(Exception):
    field: int


@pytest.mark.parametrize(
    "make",
    [
        lambda: TwoArguments(7, "bad"),
        lambda: Reworded("x.png"),
        lambda: Record(3),
        lambda: KeyError("key"),
        lambda: FileNotFoundError(2, "gone", "a.png"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "why"),
        lambda: ImportError("no", name="module"),
        lambda: json.JSONDecodeError("why", "{", 1),
        lambda: subprocess.CalledProcessError(3, "ffmpeg", stderr="why"),
    ],
)
def test_an_exception_arrives_as_itself(make):
    found, expected = failure(make), make()
    assert (type(found), str(found), found.args) == (type(expected), str(expected), expected.args)
    for name in [*vars(expected), "slot", "errno", "filename", "name", "code"]:
        assert getattr(found, name, None) == getattr(expected, name, None)
    assert "in __getitem__" in str(found.__cause__)
    assert found.__notes__ == ["Raised while loading sample 5 of Numbers."]


def test_a_local_exception_with_a_part_that_cannot_be_pickled():
    class Local(TwoArguments):
        pass

    found = failure(lambda: Local(threading.Lock(), "bad"))
    assert type(found) is Local and "_thread.lock" in found.code


def test_an_exception_whose_class_exists_only_in_the_worker():
    found = failure(lambda: type("Born", (Exception,), {})("why"))
    assert type(found) is DataLoaderError
    assert all(part in str(found) for part in ("cannot be pickled", "Born: why", "sample 5"))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")
def test_a_group_of_exceptions():
    found = failure(lambda: builtins.ExceptionGroup("all", [TwoArguments(threading.Lock(), "x")]))
    assert found.message == "all" and type(found.exceptions[0]) is TwoArguments


@pytest.mark.parametrize("kind", [StopIteration, SystemExit])
def test_what_would_pass_for_a_normal_end_is_an_error(kind):
    found = failure(kind)
    assert type(found) is DataLoaderError
    assert f"{kind.__name__} was raised while loading sample 5" in str(found)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (threading.Lock(), r"cannot pickle samples \[2\].*lock"),
        (lambda: 0, r"cannot pickle samples \[2\].*lambda"),
        (Unloadable(), r"cannot receive samples \[2\].*not a number"),
    ],
)
def test_a_sample_that_cannot_travel(sample, message):
    batches = iter(load([0, 1, sample, 3], batch_size=None))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(DataLoaderError, match=message):
        next(batches)
    assert list(batches) == [3]


def test_a_key_that_cannot_travel():
    with pytest.raises(DataLoaderError, match="cannot pickle the keys"):
        list(load({}, sampler=[threading.Lock()]))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_dataset_that_cannot_travel(method):
    descriptors = psutil.Process().num_fds
    with pytest.raises(ValueError, match="not a number") as caught:
        list(load([Unloadable()], multiprocessing_context=method, num_workers=1))
    assert caught.value.__notes__ == ["Raised while starting worker 0."]
    before = descriptors()
    with pytest.raises(DataLoaderError, match=r"cannot pickle the dataset.*lock"):
        iter(load([threading.Lock()], multiprocessing_context=method))
    assert descriptors() == before


def test_an_error_in_worker_init_fn():
    with pytest.raises(ZeroDivisionError) as caught:
        list(load(Numbers(), worker_init_fn=lambda id: 1 / (1 - id)))
    assert caught.value.__notes__ == ["Raised while starting worker 1."]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    ("die", "exitcode", "says"),
    [
        (lambda: os._exit(3), 3, "exited with code 3"),
        (lambda: os._exit(0), 0, "exited with code 0"),
        (lambda: signal.raise_signal(signal.SIGKILL), -9, "SIGKILL.*out of memory"),
        (lambda: ctypes.string_at(0), -11, "(?s)SIGSEGV.*in __getitem__"),
    ],
)
@pytest.mark.usefixtures("short_grace")
def test_a_death_is_reported_at_once_and_loses_one_batch(platform, persistent, die, exitcode, says):
    gate = SharedGate()  # the batch that is due first is still loading
    dataset = Numbers(8, {0: gate, 3: lambda: (gate.wait(), die())})
    with load(dataset, batch_size=2, persistent_workers=persistent) as loader:
        batches = iter(loader)
        with pytest.raises(WorkerDiedError, match=says) as caught:
            next(batches)
        assert caught.value.exitcode == exitcode and "samples [2, 3] in flight" in str(caught.value)
        assert values(batches) == [[0, 1], [4, 5], [6, 7]]


def test_a_death_is_noticed_although_the_workers_own_child_lives(platform):
    gate = SharedGate()

    def die():
        if os.fork() == 0:
            gate()
        os._exit(5)

    with pytest.raises(WorkerDiedError, match="code 5"):
        list(load(Numbers(hooks={0: die}), timeout=PATIENCE / 2))
    gate.opened.release()


def test_a_death_between_epochs_is_reported_once():
    with load(Numbers(4), persistent_workers=True) as loader:
        list(loader)
        os.kill(min(children()), signal.SIGKILL)
        with pytest.raises(WorkerDiedError, match="SIGKILL"):
            list(loader)
        assert values(loader) == [[0], [1], [2], [3]]


@pytest.mark.usefixtures("short_grace")
def test_a_timeout_shows_the_stuck_workers_stack(platform):
    gate = SharedGate()
    batches = iter(load(Numbers(3, {0: gate}), timeout=0.5))
    gate.wait()
    with pytest.raises(WorkerTimeoutError, match=r"(?s)samples \[0\].*in __getitem__"):
        next(batches)
    assert children() == set()


def test_a_worker_that_dies_at_its_start_is_noticed_though_its_socket_stays_open():
    """On Windows, the parent keeps a copy of the socket until the worker has fetched it."""
    done = run_python("""
        import os
        from dataloader import Loader, WorkerDiedError
        from dataloader.workers.process import child, launch

        def run(self, context, config, ends, spec, run=launch.Launch.run):
            os.dup(ends.line.fileno())
            run(self, context, config, ends, spec)

        launch.Launch.run, child.main = run, lambda *_: os._exit(3)
        try:
            list(Loader(range(4), num_workers=1, backend="process", multiprocessing_context="fork"))
        except WorkerDiedError as error:
            print(error)
    """)
    assert "exited with code 3" in done.stdout and "still starting" in done.stdout, done.stderr
