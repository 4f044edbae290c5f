import gc
import multiprocessing
import multiprocessing.util
import os
import random
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from dataloader import DataLoader, Loader
from dataloader.engine import lifecycle
from dataloader.workers.mailbox import until
from dataloader.workers.process import handle, pool
from tests.helpers import (
    PATIENCE,
    REPO,
    Numbers,
    SharedGate,
    children,
    python_path,
    raises,
    run_python,
    slow,
    values,
    workers,
)

pytestmark = pytest.mark.usefixtures("no_gc")
persistence = pytest.mark.parametrize("persistent", [False, True])
METHODS = multiprocessing.get_all_start_methods()


def load(dataset, persistent=False, **options):
    return DataLoader(
        dataset, num_workers=2, backend="process", persistent_workers=persistent, **options
    )


def test_every_way_out_joins(platform):
    loader = load(Numbers())
    for _ in loader:
        assert len(children()) == 2
        break
    assert children() == set()
    with pytest.raises(KeyError):
        for _ in loader:
            raise KeyError
    assert children() == set()
    finished, closed = iter(loader), iter(loader)
    list(finished), closed.close()
    assert children() == set() and workers() == []


@persistence
def test_collecting_a_cycle_through_the_dataset_joins(persistent):
    dataset = Numbers(2)
    dataset.batches = load(dataset, persistent).cycle()
    while len(dataset.batches._prefetcher._ready) < 4:
        dataset.batches._prefetcher._receive(PATIENCE)
    del dataset
    gc.collect()
    assert children() == set()


def test_persistent_workers_survive_breaks_and_errors_until_dropped(platform):
    loader = load(Numbers(9, {8: raises(KeyError)}), persistent=True)
    for _ in loader:
        break
    before = children()
    with pytest.raises(KeyError):
        list(loader)
    assert int(next(iter(loader))) == 0
    assert children() == before and len(before) == 2
    del loader
    assert children() == set()


@persistence
@pytest.mark.parametrize("stubborn", [False, True])
def test_a_stuck_sample_holds_up_neither_break_nor_the_next_loop(
    platform, persistent, stubborn, monkeypatch
):
    monkeypatch.setattr(lifecycle, "GRACE", 0.5)
    gate = SharedGate()  # never opened

    def stuck():
        if stubborn:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gate()

    with load(Numbers(4, {1: stuck}), persistent, timeout=PATIENCE / 2) as loader:
        for _ in loader:
            gate.wait()
            left = time.monotonic()
            break
        assert time.monotonic() - left < 4  # loose: the benchmark `breaks` has the real figure
        assert values(loader) == [[0], [1], [2], [3]]
    assert children() == set()


@persistence
def test_a_stuck_sample_is_unwound_so_that_it_gives_back_its_lock(persistent, monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", 0.5)
    for module in (pool, handle):
        monkeypatch.setattr(module, "UNWINDING", PATIENCE)
    gate, lock = SharedGate(), multiprocessing.get_context("fork").Lock()

    def locked():
        with lock:
            gate()

    with load(Numbers(2, {0: locked}), persistent, timeout=PATIENCE / 2) as loader:
        with iter(loader):
            gate.wait()
        assert values(loader) == [[0], [1]]


@persistence
def test_a_streams_cleanup_runs_after_break(tmp_path, persistent, monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", PATIENCE)

    class Temporary:
        def __iter__(self):
            with tempfile.TemporaryDirectory(dir=tmp_path):
                yield from range(100)

    with Loader(Temporary(), num_workers=2, persistent_workers=persistent) as loader:
        for _ in range(5):
            for _batch in loader:
                assert list(tmp_path.iterdir())
                break
    assert list(tmp_path.iterdir()) == []


def test_after_a_whole_epoch_workers_get_time_for_their_exit_handlers(tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", 0)

    def save_at_exit(id):
        multiprocessing.util.Finalize(None, (tmp_path / str(id)).touch, exitpriority=0)

    list(load(Numbers(), worker_init_fn=save_at_exit))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]


@persistence
@pytest.mark.parametrize("step", ["fork", "thread"])
def test_ctrl_c_while_workers_start_leaves_nothing(persistent, step, monkeypatch):
    fork, before = os.fork, psutil.Process().num_fds()

    def interrupted_fork():
        if pid := fork():
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        return pid

    with load(Numbers(2), persistent) as loader:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            if step == "fork":
                patch.setattr(os, "fork", interrupted_fork)
            else:
                patch.setattr(threading.Thread, "start", lambda _: raises(KeyboardInterrupt)())
            iter(loader)
        assert values(loader) == [[0], [1]]
    assert children() == set() and psutil.Process().num_fds() == before


def test_work_is_cancelled_between_samples(monkeypatch):
    monkeypatch.setattr(lifecycle, "GRACE", PATIENCE)
    started = SharedGate()
    started.opened.release()
    # One batch that would outlast the test, if each sample did not look for a cancellation.
    endless = Numbers(2, {0: started, 1: lambda: sum(range(10**6))})
    with load(endless, True, batch_sampler=[[0] + [1] * 10**5], seed=0) as loader:
        with iter(loader):
            started.wait()
        before = children()
        with iter(loader):
            assert children() == before


def test_workers_outlive_the_thread_that_started_them(platform):
    with load(Numbers(4), persistent=True) as loader:
        starter = threading.Thread(target=list, args=(loader,))
        starter.start(), starter.join()
        assert len(values(loader)) == 4


def test_loaders_in_several_threads_do_not_keep_each_others_workers():
    def epochs(_):
        return [sum(values(load(Numbers(4), batch_size=4))[0]) for _ in range(10)]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(epochs, range(3))) == [[6] * 10] * 3


def test_large_messages_both_ways_do_not_deadlock(platform):
    keys = [str(i) * 10**6 for i in range(8)]
    assert list(load({key: key for key in keys}, batch_size=None, sampler=keys)) == keys


def test_restarted_workers_do_not_repeat_their_random_numbers():
    class Draws(Numbers):
        def __getitem__(self, index):
            return super().__getitem__(index), random.random()

    batches, drawn = iter(load(Draws(9, {4: raises(KeyError)}), batch_size=None)), set()
    for _ in range(9):
        with suppress(KeyError):
            drawn.add(next(batches)[1])
    assert len(drawn) == 8


def test_a_dataset_may_have_workers_of_its_own():
    class Nested(Numbers):
        def __getitem__(self, index):
            with multiprocessing.get_context("fork").Pool(1) as inner:
                return inner.apply(abs, (index,)) + sum(Loader(range(3), None, num_workers=1))

    assert values(load(Nested(2))) == [[3], [4]]


@pytest.mark.parametrize("method", [slow(m) if m == "forkserver" else m for m in METHODS])
def test_a_notebooks_lambdas_and_classes_go_and_come_back(method):
    done = run_python(f"""
        import collections, multiprocessing, random, torch
        import dataloader

        Pair = collections.namedtuple("Two", "index draw")
        class Odd(Exception):
            def __init__(self, a, b): self.a = a
        class Squares(dataloader.Dataset):
            def __init__(self):
                self.square, self.table = lambda i: i * i, torch.arange(6)
                self.calls = multiprocessing.get_context({method!r}).Value("i")
            def __len__(self): return 6
            def __getitem__(self, i):
                if i == 5: raise Odd(i, 0)
                with self.calls.get_lock(): self.calls.value += 1
                assert torch.utils.data.get_worker_info().dataset is self
                assert torch.get_num_threads() == 1
                return Pair(self.square(self.table[i]), random.random() + torch.rand(()))

        torch.manual_seed(0)
        data, init = Squares(), Odd.__init__
        options = dict(num_workers=2, multiprocessing_context={method!r})
        batches = iter(dataloader.DataLoader(data, 2, **options))
        first, second = next(batches), next(batches)
        try: next(batches)
        except Odd as error: print(error.a)
        assert type(first) is Pair and Odd.__init__ is init and data.calls.value == 5
        torch.manual_seed(0)
        options.update(multiprocessing_context="fork", collate_fn=lambda s: [p.draw for p in s])
        assert list(first.draw) == next(iter(torch.utils.data.DataLoader(data, 2, **options)))
        print(first.index.tolist(), second.index.tolist())
    """)
    assert (done.stdout, done.stderr) == ("5\n[0, 1] [4, 9]\n", "")


def start_script(tmp_path, code):
    (tmp_path / "script.py").write_text(textwrap.dedent(code))
    return subprocess.Popen(
        [sys.executable, "-u", tmp_path / "script.py"],
        env={**os.environ, "PYTHONPATH": python_path(REPO)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = start_script(
        tmp_path,
        """
        from dataloader import Loader
        list(Loader([bytes(10**7)], None, num_workers=1, multiprocessing_context="spawn"))
    """,
    )
    assert "WorkerDiedError" in (errors := script.communicate(timeout=PATIENCE)[1])
    assert "must keep its work under `if __name__" in errors


def test_a_scripts_globals_need_not_be_picklable(tmp_path):
    script = start_script(
        tmp_path,
        """
        import threading
        from dataloader import Loader
        LOCK = threading.Lock()
        def total(samples):
            with LOCK: return sum(samples)
        if __name__ == "__main__":
            options = dict(num_workers=1, multiprocessing_context="spawn")
            print(*Loader([1, 2], 2, collate_fn=total, **options))
    """,
    )
    assert script.communicate(timeout=PATIENCE) == ("3\n", "")


@pytest.mark.parametrize("method", METHODS)
def test_a_script_has_one_set_of_globals_and_classes(tmp_path, method):
    script = start_script(
        tmp_path,
        f"""
        import enum, functools
        from dataloader import Loader

        Split, offset = enum.Enum("Split", "A B"), 0
        def set_offset(id):
            global offset
            offset = 100
        @functools.cache
        def shift(): return offset
        class Data:
            def __getitem__(self, key): return (key is Split.A) + shift()
        class Plain:
            def __getitem__(self, key): return key is Split.A

        if __name__ == "__main__":
            class Guarded(Plain): pass
            options = dict(sampler=list(Split), num_workers=1, multiprocessing_context={method!r})
            print(*Loader(Data(), None, worker_init_fn=set_offset, **options))
            print(*Loader(Guarded(), None, **options))
    """,
    )
    assert script.communicate(timeout=PATIENCE) == ("101 100\nTrue False\n", "")


@pytest.mark.parametrize(("method", "says"), [("fork", "Box"), ("spawn", "while a worker imports")])
def test_a_loop_that_runs_while_its_module_is_imported(tmp_path, method, says):
    (tmp_path / "eager.py").write_text(
        "from dataloader import Loader\n"
        "class Box: pass\n"
        f"print(*Loader([Box()], None, num_workers=1, multiprocessing_context={method!r}))\n"
    )
    done = run_python("import eager", cwd=tmp_path)
    assert says in (done.stdout if method == "fork" else done.stderr)


STUCK = """
    import os, re, signal, threading
    from dataloader import Loader
    from dataloader.engine import lifecycle

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    lifecycle.GRACE = 0.5  # The samples never end.

    class Stuck:
        def __len__(self): return 9
        def __getitem__(self, i):
            os.write(1, b"%d\\n" % os.getpid())
            # The first never lets go of the GIL.
            re.match("(a*)*b", "a" * 99) if {linux} else threading.Event().wait()

    if __name__ == "__main__":
        list(Loader(Stuck(), num_workers=2, multiprocessing_context={method!r}))
"""


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_workers_end_with_their_parent(tmp_path, platform, method, ending):
    script = start_script(tmp_path, STUCK.format(linux=platform == "linux", method=method))
    stuck = [psutil.Process(int(script.stdout.readline())) for _ in range(2)]
    try:
        if ending == "kill":
            script.kill()
        else:
            os.killpg(script.pid, signal.SIGINT)
        # The workers hold these pipes too, so this returns only when they have ended.
        errors = script.communicate(timeout=PATIENCE)[1]
    finally:
        for worker in stuck:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    assert errors.count("Traceback") == (ending == "Ctrl-C"), errors


def test_inside_a_pool_and_terminated_with_it():
    done = run_python("""
        import multiprocessing

        def use(keep):
            import dataloader
            global held
            loader = dataloader.DataLoader(range(4), num_workers=2, persistent_workers=keep)
            held = iter(loader) if keep else None
            return sum(int(batch) for batch in loader)

        pool = multiprocessing.get_context("fork").Pool(2)
        print(pool.map(use, [False, True]))
        pool.terminate()
        pool.join()
    """)
    assert (done.stdout, done.stderr) == ("[6, 6]\n", "")


def test_exit_is_quiet_and_leaves_the_start_method_open():
    done = run_python("""
        import multiprocessing, threading
        from dataloader import Loader

        class Stuck:
            def __len__(self): return 9
            def __getitem__(self, i): threading.Event().wait() if i else print("flushed")

        stuck = iter(Loader(Stuck(), None, sampler=[0, 1], num_workers=2))
        next(stuck)
        idle = Loader(range(9), num_workers=2, persistent_workers=True).cycle()
        multiprocessing.set_start_method("spawn")
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "flushed\n", "")


def test_a_worker_that_is_stuck_before_its_start_is_noticed_is_replaced(monkeypatch):
    stuck, may_read, read = SharedGate(), threading.Event(), handle.WorkerHandle.read
    monkeypatch.setattr(
        handle.WorkerHandle, "read", lambda self: may_read.wait(PATIENCE) and read(self)
    )
    # The listener lags until the next loop waits for a worker, or has begun without waiting.
    monkeypatch.setattr(handle, "until", lambda deadline: may_read.set() or until(deadline))
    with load(Numbers(4, {0: stuck}), True, timeout=PATIENCE / 2) as loader:
        with iter(loader):
            stuck.wait()
        batches = iter(loader)
        may_read.set()
        assert values(batches) == [[0], [1], [2], [3]]
