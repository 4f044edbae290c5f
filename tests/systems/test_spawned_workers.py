"""What a laptop's user gets: spawned workers, and nothing that only Linux has."""

import glob
import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
from torchvision import transforms

import dataloader
from dataloader import DataLoader, ImageListDataset, Loader, SharedList, WorkerDiedError
from dataloader.storage.shared_list import SharedFile
from dataloader.workers.transport import blocks
from tests.caching.helpers import settled
from tests.helpers import (
    PATIENCE,
    REPO,
    WINDOWS,
    children,
    needs_lazy_images,
    needs_posix,
    python_path,
    slow,
    wait_for_end,
)
from tests.systems.datasets import Large, Photos, write_photos

NOT_FORKED = [method for method in multiprocessing.get_all_start_methods() if method != "fork"]
SPAWNED = {"num_workers": 2, "backend": "process", "multiprocessing_context": "spawn"}
STEPS = [transforms.RandomResizedCrop(96), transforms.RandomHorizontalFlip(), transforms.ToTensor()]


@pytest.fixture(autouse=True)
def portable(monkeypatch):
    monkeypatch.setenv("DATALOADER_PORTABLE", "1")


def epoch(loader):
    torch.manual_seed(0)
    return torch.cat([x for x, _ in loader])


def start(folder, code):
    (folder / "job.py").write_text(textwrap.dedent(code))
    env = {**os.environ, "PYTHONPATH": python_path(REPO), "TMPDIR": str(folder)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "job.py"], cwd=folder, env=env, text=True, **pipes)


@needs_lazy_images
@pytest.mark.parametrize("method", NOT_FORKED)
def test_a_users_dataset_gains_in_full_and_gives_torchs_batches(method, tmp_path):
    photos = Photos(write_photos(tmp_path), transforms.Compose(STEPS))
    settled(*photos.paths)
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    theirs = torch.utils.data.DataLoader(photos, 2, True, **options)
    with DataLoader(photos, 2, True, cache="memory", **options) as ours:
        assert torch.equal(epoch(ours), epoch(theirs))
        assert (ours.stats().read_share, ours.stats().fused_share) == (1, 1)
        assert torch.equal(epoch(ours), epoch(theirs))
        assert ours.stats().cached_share == 1


@pytest.mark.parametrize("cache", [None, "memory", "кэш"])
def test_the_tuned_path_reads_names_in_any_script(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = write_photos(tmp_path)
    settled(*paths)
    (tmp_path / "list.txt").write_text("".join(f"{path}\t0\n" for path in paths), "utf-8")
    transform = transforms.Compose(STEPS)
    expected = epoch(torch.utils.data.DataLoader(Photos(paths, transform), 5))
    loader = DataLoader(ImageListDataset("list.txt", transform=transform, cache=cache), 5)
    assert torch.equal(epoch(loader), expected)
    assert loader.stats().detail.startswith("C kernel") and loader.stats().read_share == 1
    assert torch.equal(epoch(loader), expected)
    assert loader.stats().cached_share == (cache is not None)


@pytest.mark.parametrize("is_tuned", [pytest.param(False, marks=needs_lazy_images), True])
def test_the_cache_sees_a_new_file_with_the_old_size_and_date(is_tuned, tmp_path):
    def load():
        settled(path)
        return [epoch(loader) for _ in range(2)][-1]

    def write(level):
        transforms.functional.to_pil_image(np.full((300, 300, 3), level, np.uint8)).save(new)
        os.utime(new, (10**9, 10**9))
        shutil.copy2(new, path)

    path = str(tmp_path / "a.jpg")
    new = str(tmp_path / "new.jpg")
    write(100)
    (tmp_path / "list.txt").write_text("a.jpg 0\n")
    if is_tuned:
        options = {"transform": transforms.ToTensor(), "cache": "memory"}
        loader = DataLoader(ImageListDataset(tmp_path / "list.txt", **options))
    else:
        loader = DataLoader(Photos([path], transforms.ToTensor()), cache="memory")
    first = load()
    size = os.path.getsize(path)
    assert loader.stats().cached_share == 1
    write(104)
    assert os.path.getsize(path) == size
    assert (load() > first).all()


def test_batches_arrive_in_shared_memory_that_is_reused(no_gc):
    addresses = set()
    for index, batch in enumerate(Loader(Large(), None, **SPAWNED)):
        assert (batch == index).all() and batch.ctypes.data in blocks.mapped
        addresses.add(batch.ctypes.data)
    del batch
    assert len(addresses) <= 16 and not addresses & blocks.mapped


def test_a_batch_outlives_the_worker_that_sent_it():
    class Dies(Large):
        def __getitem__(self, index):
            return os._exit(3) if index else super().__getitem__(7)

    kept = []
    with pytest.raises(WorkerDiedError, match="exited with code 3"):
        kept.extend(Loader(Dies(), None, num_workers=1, multiprocessing_context="spawn"))
    assert len(kept) == 1 and (kept[0] == 7).all()


def test_a_shared_list_reaches_workers_as_one_file():
    class Rows:
        rows = SharedList(range(10**5))

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.rows[-1 - index], os.fstat(self.rows._data._descriptor).st_ino

    assert isinstance(Rows.rows._data, SharedFile)
    inode = os.fstat(Rows.rows._data._descriptor).st_ino
    found = [tuple(sample) for sample in Loader(Rows(), None, **SPAWNED)]
    assert found == [(99_999, inode), (99_998, inode)]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("count", [4, slow(200)])
def test_breaks_leave_no_process_and_no_memory(count, no_gc):
    def count_handles():
        return psutil.Process().num_handles() if WINDOWS else psutil.Process().num_fds()

    mapped = set(blocks.mapped)
    handles = []
    for _ in range(count):
        for batch in Loader(Large(), None, **SPAWNED):
            assert len(children()) == 2
            del batch
            break
        assert children() == set() and blocks.mapped == mapped
        handles.append(count_handles())
    assert handles[-1] <= handles[1]


KILLED = """
    import sys
    from dataloader import Loader
    from tests.systems.datasets import Large

    if __name__ == "__main__":
        options = {"num_workers": 2, "multiprocessing_context": "spawn"}
        loader = Loader(Large(), None, cache="memory", **options)
        for count, batch in enumerate(loader):
            if count == 3:
                print("ready", flush=True)
                sys.stdin.read()
"""


@pytest.mark.parametrize("with_workers", [False, True])
def test_a_killed_job_leaves_nothing(with_workers, tmp_path):
    shared = set(glob.glob("/dev/shm/*dataloader*"))
    with start(tmp_path, KILLED) as job:
        assert job.stdout.readline() == "ready\n", job.stderr.read()
        (cache,) = tmp_path.glob("dataloader-*")
        family = psutil.Process(job.pid).children()
        commands = {each: each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])}
        removers = [each for each, words in commands.items() if str(cache) in words]
        job.kill()
        for process in family if with_workers else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert len(family) >= 2
    for process in family + removers:
        wait_for_end(process)
    assert not cache.exists()
    assert set(glob.glob("/dev/shm/*dataloader*")) <= shared


@needs_posix
@pytest.mark.parametrize("end", ["raise KeyError('no data')", "import os; os.abort()"])
def test_a_fork_server_that_dies_while_it_imports(end, tmp_path):
    (tmp_path / "preloaded.py").write_text(end)
    code = """
        import multiprocessing, os
        from dataloader import Loader, WorkerDiedError

        if __name__ == "__main__":
            os.environ["PYTHONPATH"] += os.pathsep + os.getcwd()
            multiprocessing.set_forkserver_preload(["preloaded"])
            loader = Loader(range(4), num_workers=2, multiprocessing_context="forkserver")
            for _ in range(2):
                try:
                    list(loader)
                except WorkerDiedError as error:
                    print(error)
    """
    with start(tmp_path, code) as job:
        said, errors = job.communicate(timeout=PATIENCE)
    assert said.count("the fork server, which starts the workers, ended") == 2, errors


@pytest.mark.parametrize("method", NOT_FORKED)
def test_a_script_without_a_guard_is_told_of_it(method, tmp_path):
    code = f"""
        from dataloader import Loader
        list(Loader(range(4), num_workers=1, multiprocessing_context={method!r}))
    """
    with start(tmp_path, code) as job:
        _, errors = job.communicate(timeout=2 * PATIENCE)
    last_error = errors[errors.rindex("Traceback") :]
    assert dataloader.WorkerDiedError.__name__ in last_error and "__main__" in last_error
