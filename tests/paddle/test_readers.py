import itertools
import multiprocessing
import os
import random
import shutil
import subprocess
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import paddle
import psutil
import pytest

from dataloader import DataLoaderError, Loader, WorkerDiedError, get_worker_info
from dataloader.paddle import batch, reader
from tests.helpers import PATIENCE, SharedGate, children, run_python, workers
from tests.paddle.reference import apart

OURS = SimpleNamespace(**vars(reader), batch=batch)
THEIRS = SimpleNamespace(**vars(paddle.reader), batch=paddle.batch)

CONCURRENT = {
    "buffered": lambda source: reader.buffered(source, 4),
    "xmap": lambda source: reader.xmap_readers(lambda x: x, source, 3, 4),
    "ordered xmap": lambda source: reader.xmap_readers(lambda x: x, source, 3, 4, order=True),
    "pipe": lambda source: reader.multiprocess_reader([source]),
    "queue": lambda source: reader.multiprocess_reader([source], False, 4),
    "threads": lambda source: reader.multiprocess_reader([source], backend="thread"),
}


@pytest.fixture(params=CONCURRENT)
def ahead(request):
    return CONCURRENT[request.param]


def upto(n, start=0):
    return lambda: iter(range(start, n))


@pytest.mark.filterwarnings("ignore:The `ujson` module")
@pytest.mark.parametrize(
    "make",
    [
        lambda r: r.batch(upto(7), 3),
        lambda r: r.batch(upto(7), 3.0, drop_last=True),
        lambda r: r.buffered(upto(50), 3),
        lambda r: r.buffered(upto(5), 0),
        lambda r: r.cache(r.shuffle(upto(9), 9)),
        lambda r: r.chain(upto(2), upto(0), upto(3)),
        lambda r: r.compose(upto(2), lambda: [(1, [2]), [3, 4]]),
        lambda r: r.compose(upto(2), upto(5), check_alignment=False),
        lambda r: r.firstn(upto(9), 4),
        lambda r: r.firstn(upto(3), -1),
        lambda r: r.map_readers(pow, upto(4), upto(9)),
        lambda r: r.shuffle(upto(11), 4),
        lambda r: r.xmap_readers(str, upto(20), 3, 2, order=True),
        lambda r: r.multiprocess_reader([upto(5), upto(12, 10), upto(24, 20)]),
    ],
)
def test_the_samples_are_paddles(make):
    def outcome(module):
        random.seed(1)
        np.random.seed(1)
        read = make(module)
        return list(read()), list(read()), random.random(), np.random.rand()

    assert apart(lambda: outcome(THEIRS)) == outcome(OURS)


def test_mistakes():
    with pytest.raises(reader.ComposeNotAligned, match="reader 1 ended after 2"):
        list(reader.compose(upto(3), upto(2))())
    with pytest.raises(TypeError, match="without calling it"):
        reader.buffered(upto(3)(), 2)
    with pytest.raises(ValueError, match="process_num"):
        reader.xmap_readers(str, upto(3), 0, 2)


def test_arrays_and_odd_values_are_carried(ahead):
    samples = [(np.full(50_000, i), None, "") for i in range(9)]
    found = sorted(ahead(lambda: samples)(), key=lambda sample: sample[0][0])
    np.testing.assert_equal(found, samples)


def test_break_joins_the_workers(ahead):
    for _ in batch(reader.shuffle(ahead(ahead(itertools.count)), 3), 2)():
        break
    for thread in workers():  # those of the inner reader are told to end by an outer worker
        thread.join(PATIENCE)
    assert not workers() and not children()
    assert len(list(reader.firstn(ahead(itertools.count), 5)())) == 5
    assert not workers() and not children()


def test_an_error_comes_after_the_samples_before_it(ahead):
    def failing():
        yield from range(7)
        raise KeyError("lost")

    seen = []
    with pytest.raises(KeyError, match="lost"):
        for sample in ahead(failing)():
            seen.append(sample)
    assert sorted(seen) == list(range(7))
    assert not workers() and not children()


def test_an_error_further_on_joins_the_workers_though_it_is_kept(ahead):
    with pytest.raises(ZeroDivisionError) as kept:
        list(reader.map_readers(lambda _: 1 / 0, ahead(itertools.count))())
    assert kept.value.__traceback__ and not workers() and not children()


@pytest.mark.parametrize("order", [False, True])
def test_a_mappers_error(order):
    with pytest.raises(ZeroDivisionError):
        list(reader.xmap_readers(lambda x: 1 / (x - 5), itertools.count, 3, 4, order)())
    assert not workers()


@pytest.mark.parametrize("kind", ["buffered", "ordered xmap", "threads"])
def test_reading_ahead_is_bounded(kind):
    taken = []

    def source():
        for number in itertools.count():
            assert number < len(taken) + 20
            yield number

    for sample in reader.firstn(CONCURRENT[kind](source), 300)():
        taken.append(sample)
    assert taken == list(range(300))


def test_mappers_run_at_once_and_the_reader_keeps_to_one_thread():
    together = threading.Barrier(3, timeout=PATIENCE)

    def mapper(sample):
        together.wait()
        return sample

    def source():
        return (threading.get_ident() for _ in range(9))

    assert len(set(reader.xmap_readers(mapper, source, 3, 9, order=True)())) == 1


def test_a_slow_reader_does_not_hold_up_the_queue(gate):
    def slow():
        gate()
        yield "late"

    samples = reader.multiprocess_reader([slow, upto(9)], use_pipe=False, backend="thread")()
    assert list(itertools.islice(samples, 9)) == list(range(9))
    gate.opened.set()
    assert list(samples) == ["late"]


def test_a_dead_reader_is_an_error():
    with pytest.raises(WorkerDiedError, match="code 3"):
        list(reader.multiprocess_reader([lambda: os._exit(3)])())


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_a_reader_in_a_dataset_sees_the_loaders_worker(backend):
    class Stream:
        thread_safe = True

        def __iter__(self):
            return reader.buffered(lambda: (get_worker_info().id for _ in range(2)), 2)()

    assert list(Loader(Stream(), None, num_workers=2, backend=backend)) == [0, 1, 0, 1]


def test_it_spawns_closures_once_cuda_has_started(tmp_path, needs):
    """A stand-in for the driver, which like the real one answers 3 until `cuInit`."""
    needs(shutil.which("cc"), "a C compiler")
    code = "static int s = 3; void cuInit(int f) {s = 0;} int cuDeviceGetCount(int *n) {return s;}"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", "driver.so"]
    subprocess.run(build, input=code, text=True, cwd=tmp_path, check=True)
    done = run_python(
        """
        import ctypes, sys
        from dataloader.paddle.reader import multiprocess_reader
        sys.inherited = True
        read = multiprocess_reader([lambda n=n: [(n, hasattr(sys, "inherited"))] for n in (1, 2)])
        driver = ctypes.CDLL("./driver.so")
        print(list(read()))
        driver.cuInit(0)
        print(list(read()))
        """,
        cwd=tmp_path,
    )
    assert done.stdout == "[(1, True), (2, True)]\n[(1, False), (2, False)]\n", done.stderr


@pytest.mark.parametrize("outer", ["buffered", "xmap", "threads"])
@pytest.mark.usefixtures("short_grace")
def test_break_reaches_a_stuck_reader_inside_another(outer):
    def stuck():
        yield 0
        threading.Event().wait()

    inner = reader.multiprocess_reader([stuck])
    for _ in CONCURRENT[outer](reader.buffered(inner, 2))():
        break
    assert not workers() and not children()


@pytest.mark.parametrize("use_pipe", [True, False])
def test_no_sample_waits_for_a_later_one(use_pipe):
    gate = SharedGate()

    def bursts():
        yield from range(1000)
        gate()
        yield 1000

    samples = reader.multiprocess_reader([bursts], use_pipe)()
    assert list(itertools.islice(samples, 1000)) == list(range(1000))
    gate.opened.release()
    assert list(samples) == [1000]


@pytest.mark.usefixtures("short_grace")
def test_a_stuck_process_does_not_hold_up_the_queue():
    samples = reader.multiprocess_reader([threading.Event().wait, upto(3000)], use_pipe=False)()
    assert list(itertools.islice(samples, 3000)) == list(range(3000))
    samples.close()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_small_large_and_odd_samples_keep_their_turns(method):
    class Local(int):
        pass

    def mixed(id, count):
        row = [0]
        for number in range(count):
            row[0] = Local(number) if number == 200 else number  # The list is refilled.
            yield id, row, np.frombuffer(bytes(200_000 if number == 50 * id else 8), np.uint8)

    counts = [300, 3, 700]
    readers = [partial(mixed, *each) for each in enumerate(counts)]
    found = list(reader.multiprocess_reader(readers, multiprocessing_context=method)())
    turns = [(id, [n]) for n in range(700) for id, count in enumerate(counts) if n < count]
    assert [sample[:2] for sample in found] == turns
    assert all(sample[2].flags.writeable for sample in found)
    assert [type(row[0]) for _, row, _ in found].count(Local) == 2


@pytest.mark.parametrize(("use_pipe", "most"), [(True, 256), (False, 8)])
def test_a_process_reads_only_so_far_ahead(use_pipe, most):
    taken = multiprocessing.RawValue("i")

    def source():
        for number in itertools.count():
            assert number <= taken.value + most + 1
            yield number

    for _ in reader.firstn(reader.multiprocess_reader([source], use_pipe, 8), 2000)():
        taken.value += 1
    assert taken.value == 2000


@pytest.mark.parametrize("use_pipe", [True, False])
@pytest.mark.usefixtures("short_grace")
def test_a_death_among_endless_readers(use_pipe):
    def dying():
        yield from range(5)
        os._exit(3)

    with pytest.raises(WorkerDiedError, match="worker 1 exited with code 3"):
        list(reader.multiprocess_reader([itertools.count, dying], use_pipe)())


@pytest.mark.parametrize("use_pipe", [True, False])
def test_a_reader_that_cannot_be_unpickled(use_pipe, tmp_path):
    class Gone:
        def __call__(self):
            yield 1

        def __reduce__(self):
            return open, (tmp_path / "gone",)

    read = reader.multiprocess_reader([Gone()], use_pipe, multiprocessing_context="spawn")
    with pytest.raises(FileNotFoundError):
        list(read())


@pytest.mark.usefixtures("short_grace")
def test_a_death_is_noticed_out_of_turn():
    with pytest.raises(WorkerDiedError, match="worker 1 exited with code 3"):
        list(reader.multiprocess_reader([threading.Event().wait, partial(os._exit, 3)])())


def test_an_error_waits_for_its_turn():
    gate = SharedGate()

    def late():
        gate()
        yield from range(3)

    def failing():
        try:
            yield "only"
            raise KeyError("bad")
        finally:
            gate.opened.release()

    samples = reader.multiprocess_reader([late, failing])()
    assert list(itertools.islice(samples, 3)) == [0, "only", 1]
    with pytest.raises(KeyError, match="bad"):
        next(samples)


def test_a_sample_that_cannot_be_pickled():
    with pytest.raises(DataLoaderError, match="cannot pickle"):
        list(reader.multiprocess_reader([lambda: [1, threading.Lock()]])())


def test_break_runs_the_readers_finally_and_closes_every_socket(tmp_path):
    def source():
        try:
            yield from itertools.count()
        finally:
            (tmp_path / "left").touch()

    before = psutil.Process().num_fds()
    assert list(reader.firstn(reader.multiprocess_reader([source]), 3)()) == [0, 1, 2]
    assert (tmp_path / "left").exists() and psutil.Process().num_fds() == before
