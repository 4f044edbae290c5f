"""What every backend must do. A new backend joins `BACKENDS`."""

import gc
import time
import weakref

import pytest

from dataloader import Loader
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Task
from dataloader.workers.pools import new_pool
from dataloader.workers.protocol import Stopped
from tests.helpers import PATIENCE, Numbers, raises

BACKENDS = [
    "inline",
    "thread",
    "process",
    pytest.param("ray", marks=pytest.mark.xdist_group("ray")),
]


def stop(work):
    work.signal(time.monotonic() + PATIENCE)
    work.wait()


@pytest.fixture(params=BACKENDS)
def pool(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    pool = new_pool(LoaderOptions(request.param, 2, 2))
    yield pool
    stop(pool)


def open_session(pool, dataset, batches):
    session = pool.open(Loader(dataset, collate_fn=list)._loader_config(True).spec, seed=0)
    for number, keys in enumerate(batches):
        session.submit(number % 2, number, Task(keys, 0, 0, 0))
    return session


def results(session, count):
    return {r.number: r.error or r.batch for r in (session.receive(PATIENCE) for _ in range(count))}


def test_each_task_ends_once_with_a_batch_or_an_error(pool):
    session = open_session(pool, Numbers(hooks={2: raises(KeyError)}), [[0, 1], [2], [3], [4]])
    found = results(session, 4)
    assert type(found.pop(1)) is KeyError
    assert found == {0: [0, 1], 2: [3], 3: [4]}


def test_sessions_share_a_pool_but_not_results(pool):
    dataset = Numbers()
    first = open_session(pool, dataset, [[0], [1]])
    stopped = open_session(pool, dataset, [[2], [3]])
    last = open_session(pool, dataset, [[4], [5]])
    stop(stopped.stop)
    assert results(last, 2) == {0: [4], 1: [5]}
    assert results(first, 2) == {0: [0], 1: [1]}
    with pytest.raises(Stopped):
        stopped.receive(PATIENCE)


def test_a_stream_ends_and_starts_again_with_each_lap(pool):
    session = pool.open(Loader({0, 1, 2}, 2, collate_fn=list)._loader_config(True).spec, seed=0)
    for number, lap in enumerate([0, 0, 0, 0, 1]):
        session.submit(0, number, Task(None, 0, 0, 0, lap))
    found = [session.receive(PATIENCE) for _ in range(5)]
    assert [r.ended or r.batch for r in found] == [[0, 1], [2], True, True, [0, 1]]


def test_a_stopped_pool_never_leaves_a_session_waiting(pool):
    session = open_session(pool, Numbers(), [])
    stop(pool)
    stop(pool)
    session.submit(0, 0, Task([0], 0, 0, 0))
    assert pool.stopped
    with pytest.raises(Stopped):
        session.receive(PATIENCE)


def test_what_a_finalizer_holds_keeps_no_dataset_alive(pool):
    dataset = Numbers()
    session = open_session(pool, dataset, [[0], [1]])
    results(session, 2)
    handle, gone = session.stop, weakref.ref(dataset)
    del dataset, session
    gc.collect()
    assert gone() is None
    stop(handle)
