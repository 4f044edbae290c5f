"""What a worker process does about inherited files, thread pools and its Python's build."""

import fcntl
import json
import os
import re
import signal
import sys
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

from dataloader import Loader
from dataloader.core import machine
from dataloader.stats import cores
from dataloader.vision import ImageList, Preprocess
from dataloader.workers.inherited import files
from tests.helpers import Made, SharedGate, run_python, values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def records(tmp_path):
    (tmp_path / "records").write_bytes(bytes(range(200)))
    return tmp_path / "records"


def test_one_workers_seek_does_not_move_anothers_read(records):
    gate = SharedGate()

    def read(index):
        if index:
            gate.wait()
        file.seek(index + 10)
        gate.opened.release() if index else gate()
        return file.read(1)[0]

    with open(records, "rb", buffering=0) as file:
        file.seek(77)
        assert values(Loader(Made(2, read), num_workers=2)) == [[10], [11]]
        assert file.tell() == 77


def test_a_buffered_reader_goes_on_from_where_it_was_at_the_fork(records):
    with open(records, "rb", buffering=16) as file:
        file.read(3)
        with iter(Loader(Made(2, lambda _: list(file.read(40))), None, num_workers=2)) as batches:
            file.read()
            assert list(batches) == [list(range(3, 43))] * 2


@pytest.mark.parametrize("kind", ["zip", "tar", "npz", "deleted"])
def test_archives(tmp_path, kind):
    path, size = tmp_path / "all.npz", 300
    np.savez(path, *(np.full(3000, i) for i in range(size)))
    if kind == "tar":
        with zipfile.ZipFile(path) as members, tarfile.open(tmp_path / "all.tar", "w") as tar:
            members.extractall(tmp_path / "members")
            tar.add(tmp_path / "members", "")
    opener = {"tar": lambda: tarfile.open(tmp_path / "all.tar"), "npz": lambda: np.load(path)}  # noqa: SIM115

    def read(i):
        if kind == "npz":
            return archive[f"arr_{i}"][-1]
        member = (archive.extractfile if kind == "tar" else archive.open)(f"arr_{i}.npy")
        return int.from_bytes(member.read()[-8:], "little")

    with opener.get(kind, lambda: zipfile.ZipFile(path))() as archive:
        if kind == "deleted":
            path.unlink()
        assert values(Loader(Made(size, read), 1, num_workers=2)) == [[i] for i in range(size)]


def test_what_is_written_to_keeps_its_shared_offset(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        list(Loader(Made(6, lambda i: log.write(b"%d" % i)), num_workers=2))
        log.write(b"!")
    assert sorted((tmp_path / "log").read_bytes()) == sorted(b"012345!")


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_the_training_process_keeps_its_locks(records, lock):
    def is_free():
        code = f"""
            import fcntl
            fcntl.{lock.__name__}(open({str(records)!r}, "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        """
        return run_python(code).returncode == 0

    with open(records, "rb") as file:
        lock(file, fcntl.LOCK_SH)
        with Loader(range(2), num_workers=2, persistent_workers=True) as loader:
            list(loader)
            assert not is_free()
            lock(file, fcntl.LOCK_UN)
            assert is_free()


def test_a_lock_file_stays_locked_for_the_workers(tmp_path):
    (tmp_path / "lock").touch()
    with open(tmp_path / "lock", "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        again = Made(1, lambda i: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) or i)
        assert values(Loader(again, num_workers=1)) == [[0]]


def test_a_process_that_was_not_forked_keeps_its_posix_locks(records):
    done = run_python(
        f"""
        import fcntl
        from dataloader.workers.inherited import files
        locked, other = open({str(records)!r}, "r+b"), open({str(records)!r}, "rb")
        fcntl.lockf(locked, fcntl.LOCK_EX)
        files.reopen(None)
        assert "POSIX" in open(f"/proc/self/fdinfo/{{locked.fileno()}}").read()
        """
    )
    assert done.returncode == 0, done.stderr


def test_a_file_that_cannot_be_opened_again_is_named(records, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    with open(records, "rb") as file, monkeypatch.context() as patch:
        found = [each for each in files.find_open_files() if each.key[0] == file.fileno()]
        patch.setattr(os, "open", refuse)
        still_shared = files.reopen(found)
        assert still_shared == found and files.find_shared_use(still_shared) is None
        file.read(1)
        assert re.search("share one offset in .*records", str(files.find_shared_use(still_shared)))


POOLS = """
    import json, os, cv2, numpy as np, threadpoolctl
    from dataloader import Loader

    def sizes(_):
        cv2.GaussianBlur(np.zeros((900, 900), "u1"), (9, 9), 2), np.eye(300) @ np.eye(300)
        blas = [i for i in threadpoolctl.threadpool_info() if "numpy" in i["filepath"]]
        return cv2.getNumThreads(), blas[0]["num_threads"], os.environ.get("OMP_NUM_THREADS")

    {setup}
    before = sizes(0)
    loader = Loader([0], None, collate_fn=sizes, num_workers=1, multiprocessing_context="fork")
    print(json.dumps([before, *loader, sizes(0)]))
"""


@pytest.mark.parametrize(
    ("setup", "env", "expected"),
    [
        ("", {}, [1, 1, "1"]),
        ("cv2.setNumThreads(os.cpu_count() + 1)", {"OMP_NUM_THREADS": "2"}, None),
    ],
)
def test_thread_pools_are_limited_unless_the_user_set_them(setup, env, expected, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    done = run_python(POOLS.format(setup=setup), env=env)
    assert done.returncode == 0, done.stderr
    before, in_worker, after = json.loads(done.stdout)
    assert in_worker == (expected or before) and after == before


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_stats_name_workers_that_have_confined_themselves(backend, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    one = {min(os.sched_getaffinity(0))}
    pin = {"worker_init_fn": lambda _: os.sched_setaffinity(0, one), "backend": backend}
    list(loader := Loader(range(8), num_workers=2, **pin))
    assert "affinity confines 2 workers to 1 core." in str(loader.stats())


@pytest.mark.parametrize(
    ("limits", "confined"),
    [
        ({"cpu.max": "150000 100000\n"}, True),
        ({"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_stats_name_a_containers_quota(tmp_path, monkeypatch, limits, confined):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "groups").write_text("0::/job/step\n")
    for name, text in limits.items():
        (tmp_path / "job" / name).write_text(text)
    monkeypatch.setattr(machine, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(machine, "_GROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_group_folders", machine._group_folders.__wrapped__)
    monkeypatch.setattr(cores, "allowed_cores", lambda: frozenset(range(8)))
    said = Loader(range(8), num_workers=2).stats().advice
    assert said.startswith("The container's CPU quota confines 2 workers to 1.5") == confined


def test_a_python_without_memfd_still_shares_memory(index, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (batch,) = Loader([np.ones(1 << 16)] * 2, 2, num_workers=1)
    with open("/proc/self/maps") as maps:
        assert "memfd:dataloader" in maps.read() and batch.all()
    loader = Loader(ImageList(index, transform=Preprocess(4), cache="memory"), 5)
    list(loader), list(loader)
    assert loader.stats().cached_share == 1
    assert "memfd:" in os.readlink(loader.dataset._image_cache._place.path)


def test_ranks_take_turns_at_the_memory_cache_without_locking_the_index(index, monkeypatch):
    locked = []
    monkeypatch.setattr(fcntl, "flock", lambda fd, _: locked.append(os.fstat(fd).st_dev))
    ImageList(index, cache="memory")
    assert set(locked) == {os.stat("/proc").st_dev}


FAULTS = """
    import resource
    import numpy as np
    from dataloader import Loader

    class Floats:
        def __len__(self):
            return 64 * 6

        def __getitem__(self, index):
            return np.ones(400_000, np.float32)

    def faults(samples):
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    *_, before, after = Loader(Floats(), 64, num_workers=1, collate_fn=faults)
    print(after - before)
"""


@pytest.mark.skipif("CS_GNU_LIBC_VERSION" not in os.confstr_names, reason="needs glibc")
def test_a_worker_reuses_its_samples_pages_unless_malloc_is_tuned():
    kept, trimmed = (run_python(FAULTS, env=env) for env in ({}, {"MALLOC_TRIM_THRESHOLD_": "1"}))
    assert int(kept.stdout) < 100 < int(trimmed.stdout), kept.stderr + trimmed.stderr


GARBAGE = """
    import gc, os
    from dataloader import Loader

    class Executor:
        def __del__(self):
            os.write(1, b"here " if os.getpid() == parent else b"there ")

    class Collecting:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            gc.collect()
            return gc.isenabled()

    def leave_garbage():
        executor = Executor()
        executor.cycle = executor

    # Enough new objects start a collection, and any library may make some right after a fork.
    os.register_at_fork(before=leave_garbage, after_in_child=lambda: [[] for _ in range(50_000)])
    parent = os.getpid()
    {setup}
    in_workers = list(Loader(Collecting(), None, num_workers=2, multiprocessing_context="fork"))
    gc.collect()
    print(*in_workers, gc.isenabled())
"""


@pytest.mark.parametrize(("setup", "collects"), [("", True), ("gc.disable()", False)])
def test_a_forked_worker_never_destroys_its_parents_garbage(setup, collects):
    done = run_python(GARBAGE.format(setup=setup))
    assert done.stdout.split() == ["here"] * 2 + [str(collects)] * 3, done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGVTALRM])
def test_a_forked_worker_keeps_what_only_its_parents_handler_holds(number):
    folder = tempfile.TemporaryDirectory()
    name, before = folder.name, signal.signal(number, lambda *_, held=folder: None)
    del folder
    try:
        assert values(Loader(range(2), num_workers=1, multiprocessing_context="fork")) == [[0], [1]]
        assert os.path.isdir(name)
    finally:
        signal.signal(number, before).__kwdefaults__["held"].cleanup()


def test_a_spawned_worker_gets_a_tensor_beside_a_lambda():
    rows = pytest.importorskip("torch").arange(2)
    loader = Loader(Made(2, lambda at: rows[at]), num_workers=1, multiprocessing_context="spawn")
    loader.dataset.rows = rows
    vars(loader.dataset)["get"] = vars(loader.dataset).pop("get")  # The tensor is pickled first.
    assert [int(batch[0]) for batch in loader] == [0, 1]
