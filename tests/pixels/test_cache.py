"""A cache changes no pixel, whatever happens to the images, the transform or the cache."""

import copy
import errno
import gc
import os
import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image, ImageFile

from dataloader import ImageError, Loader
from dataloader.core import machine
from dataloader.core.abilities import abilities_of
from dataloader.storage import folder as folder_source
from dataloader.storage import locks
from dataloader.storage.cache import store
from dataloader.storage.descriptors import open_descriptor
from dataloader.storage.locks import try_lock
from dataloader.vision import ImageList, Preprocess
from tests.helpers import LINUX, PATIENCE, join_workers, needs_posix, run_python
from tests.images import noise

RANDOM = Preprocess(12, crop="random_resized", flip=0.5)
TRANSFORMS = [
    RANDOM,
    Preprocess(12),
    Preprocess(12, interpolation="lanczos"),
    Preprocess(12, channels="gray"),
    Preprocess(12, crop="center"),
    Preprocess(12, resize=20, crop="center", flip=0.5),
    Preprocess(12, resize=20, crop="random"),
    Preprocess(12, resize=21, crop="random_resized"),
    Preprocess(70),  # larger than the images
    lambda image: np.asarray(image.resize((9, 9))),
]


@pytest.fixture(autouse=True)
def built(needs):
    needs(store.native, "the cache's extension")


@pytest.fixture(params=["memory", "folder"])
def cache(request, tmp_path):
    return "memory" if request.param == "memory" else tmp_path / "cache"


def epoch(images, **options):
    """The pixels, and the share that came from the cache."""
    np.random.seed(0)
    loader = Loader(images, 4, **options)
    return np.concatenate([x for x, _ in loader]), loader.stats().cached_share


def hits(images, **options):
    """The share from the cache, after checking the pixels against a dataset without one."""
    plain = copy.copy(images)
    plain._image_cache = None
    pixels, share = epoch(images, **options)
    assert np.array_equal(pixels, epoch(plain)[0])
    return share


def open_file(images, mode="rb"):
    """On Windows, a plain `open` cannot share a file that is to be deleted."""
    return open(open_descriptor(file_of(images), os.O_RDWR), mode)


def file_of(images):
    return images._image_cache._place.path


def test_transforms_share_a_cache_without_mixing_up(index, cache):
    datasets = [ImageList(index, transform=t, cache=cache) for t in TRANSFORMS]
    # The last has no fixed steps either, and so finds the images of the first.
    assert [hits(images) for images in datasets] == [0] * 9 + [1]
    assert [hits(images) for images in datasets] == [1] * 10


@pytest.mark.parametrize("method", [None, pytest.param("fork", marks=needs_posix), "spawn"])
def test_workers_fill_one_cache(index, cache, method):
    images = ImageList(index, transform=RANDOM, cache=cache)
    backend = "process" if method else "thread"
    assert hits(images, num_workers=2, backend=backend, multiprocessing_context=method) == 0
    assert hits(images) == 1


def test_a_warm_cache_decodes_nothing(index, cache, monkeypatch):
    images = ImageList(index, transform=TRANSFORMS[-1], cache=cache)
    cold = epoch(images)[0]
    monkeypatch.setattr(Image, "open", None)
    assert np.array_equal(epoch(images)[0], cold)


def test_the_smaller_of_source_and_prepared_image_is_kept(index, tmp_path):
    def size(name, transform):
        images = ImageList(index, transform=transform, cache=tmp_path / name)
        epoch(images)
        return os.path.getsize(file_of(images))

    assert size("a", Preprocess(8)) * 5 < size("b", RANDOM) == size("c", Preprocess(200))


@pytest.mark.parametrize("transform", [RANDOM, TRANSFORMS[-1]])
def test_a_changed_image_is_noticed_despite_equal_size_and_time(tmp_path, cache, transform):
    path = tmp_path / "a.bmp"
    (tmp_path / "a.txt").write_text("a.bmp 0\n")
    images = ImageList(tmp_path / "a.txt", transform=transform, cache=cache)
    for seed in range(5):
        noise(20, 20, seed=seed).save(path)
        os.utime(path, (1, 1))
        assert (hits(images), hits(images)) == (0, 1)
    path.unlink()
    with pytest.raises(ImageError, match="no such file"):
        epoch(images)


def test_a_file_with_fresh_whole_second_times_is_left_out():
    now = int(time.time())
    old = (1, 1, 0, 0, now - 5, 0)
    assert folder_source._settled([(1, 1, 0, 0, now, 0), old, None]) == [None, old, None]


def test_exif_is_part_of_the_key_and_no_image_has_metadata(tmp_path, cache):
    exif = Image.Exif()
    exif[274] = 6
    noise(20, 10).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.txt").write_text("a.jpg 0\n")
    datasets = [ImageList(tmp_path / "a.txt", cache=cache, exif=e) for e in (True, False)]
    found = [(images[0][0].size, images[0][0].info) for images in datasets * 2]
    assert found == [((10, 20), {}), ((20, 10), {})] * 2


def test_an_override_of_load_image_runs_every_time(index, cache):
    class Counting(ImageList):
        calls = 0

        def load_image(self, path):
            self.calls += 1
            return super().load_image(path)

    images = Counting(index, transform=RANDOM, cache=cache)
    assert [epoch(images)[1] for _ in range(2)] == [0, 1] and images.calls == 20


def test_the_budget_holds(index, cache):
    images = ImageList(index, transform=RANDOM, cache=cache, cache_size=2e4)
    hits(images, num_workers=2)
    assert 0 < hits(images) < 1 and 15_000 < os.path.getsize(file_of(images)) <= 20_000
    assert "raise cache_size" in abilities_of(images).batch_loader().cache_remedy


@pytest.mark.parametrize("transform", [TRANSFORMS[1], TRANSFORMS[3], *TRANSFORMS[-2:]])
def test_damaged_pixels_are_decoded_again_and_replaced(index, cache, transform):
    images = ImageList(index, transform=transform, cache=cache)
    hits(images)
    with open_file(images, "r+b") as file:
        file.seek(-40, os.SEEK_END)
        file.write(bytes(30))
    assert (hits(images), hits(images)) == (0.9, 1)


@needs_posix
def test_a_full_disk_warns_once_and_keeps_what_fitted(index, cache, monkeypatch):
    images, pwrite = ImageList(index, transform=RANDOM, cache=cache), os.pwrite

    def until_full(fd, data, at):
        if at >= 12_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(fd, data[: 12_000 - at], at)

    monkeypatch.setattr(os, "pwrite", until_full)
    with pytest.warns(UserWarning, match="No space left") as caught:
        assert (hits(images), hits(images)) == (0, 0.2)
    assert len(caught) == 1 and os.path.getsize(file_of(images)) < 12_000


def test_a_stopped_writer_cannot_hold_up_a_job(index, cache, monkeypatch):
    monkeypatch.setattr(store, "LOCK_PATIENCE", 0.01)
    images = ImageList(index, transform=RANDOM, cache=cache)
    with open_file(images, "rb") as other_job:
        assert try_lock(other_job.fileno())
        with pytest.warns(UserWarning, match="another job"):
            assert hits(images) == 0


def test_the_wait_for_the_lock_can_be_cancelled(index, cache, monkeypatch):
    monkeypatch.setattr(store, "LOCK_PATIENCE", 1000)
    images, refused = ImageList(index, transform=RANDOM, cache=cache), threading.Event()
    monkeypatch.setattr(folder_source, "_settled", list)
    monkeypatch.setattr(locks.time, "sleep", lambda _: refused.set())
    with open_file(images, "rb") as other_job:
        assert try_lock(other_job.fileno())
        with iter(Loader(images, 4, num_workers=1)):
            assert refused.wait(PATIENCE)
        join_workers()


def test_a_deleted_folder_is_made_again_if_it_can_be(index, tmp_path):
    images = ImageList(index, transform=RANDOM, cache=tmp_path / "cache")
    hits(images)
    shutil.rmtree(tmp_path / "cache")
    assert (hits(images), hits(images)) == (0, 1)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="Cannot add to the cache"):
        assert hits(images) == 0
    assert "writable" in abilities_of(images).batch_loader().cache_remedy


def test_a_tolerated_truncation_does_not_reach_a_strict_job(index, cache, monkeypatch):
    path = index.parent / "img/2.jpg"
    path.write_bytes(path.read_bytes()[:900])
    images = ImageList(index, transform=RANDOM, cache=cache)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert (hits(images), hits(images)) == (0, 1)
    with pytest.raises(ImageError, match="truncated"):
        epoch(images)


def test_default_budgets_leave_room_on_the_disk(index, tmp_path, monkeypatch):
    def usage(folder):
        return SimpleNamespace(free=60_000 - sum(f.stat().st_size for f in cache.iterdir()))

    cache = tmp_path / "cache"
    monkeypatch.setattr(shutil, "disk_usage", usage)
    lists = [shutil.copy(index, tmp_path / f"{n}.txt") for n in range(3)]
    for images in [ImageList(name, transform=RANDOM, cache=cache) for name in lists]:
        hits(images)
    assert 7_500 <= usage(cache).free < 30_000


@needs_posix
def test_a_read_only_cache_is_still_read(index, tmp_path, monkeypatch):
    hits(ImageList(index, transform=RANDOM, cache=tmp_path))
    real_open = os.open

    def read_only(path, flags, *mode):
        if flags & os.O_RDWR:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *mode)

    monkeypatch.setattr(os, "open", read_only)
    assert [hits(ImageList(index, transform=t, cache=tmp_path)) for t in TRANSFORMS[:2]] == [1, 0]


JOB = """
    import os, signal, sys, zlib
    from dataloader import Loader
    from dataloader.vision import ImageList, Preprocess

    images = ImageList({index!r}, transform=Preprocess(12), cache={cache!r})
    {before}
    loader = Loader(images, 2, num_workers={workers})
    print(zlib.crc32(b"".join(x.tobytes() for x, _ in loader)), loader.stats().cached_share)
"""


def job(index, cache, before="", workers=2):
    cache = cache and str(cache)
    return run_python(JOB.format(index=str(index), cache=cache, before=before, workers=workers))


def test_jobs_at_once_share_one_copy(index, cache, tmp_path):
    if cache == "memory" and not LINUX:
        pytest.skip("only on Linux do jobs share a cache in memory")
    images = ImageList(index, transform=Preprocess(12), cache=cache)
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(job, [index] * 4, [None, cache, cache, cache]))
    assert len({done.stdout.split()[0] for done in jobs}) == 1 and hits(images) == 1
    alone = ImageList(index, transform=Preprocess(12), cache=tmp_path / "alone")
    hits(alone)
    assert os.path.getsize(file_of(images)) == os.path.getsize(file_of(alone))


@pytest.mark.parametrize("survived", [0, 1, 5, 6])
@needs_posix
def test_a_writer_killed_in_the_middle_of_a_write(index, cache, survived):
    images = ImageList(index, transform=Preprocess(12), cache=cache)
    kill = (
        f"ways = [os.pwrite] * {survived} + [lambda fd, data, at, w=os.pwrite: "
        "(w(fd, data[:len(data) // 2], at), os.kill(os.getpid(), signal.SIGKILL))]; "
        "os.pwrite = lambda *arguments: ways.pop(0)(*arguments)"
    )
    assert job(index, cache, kill, workers=0).returncode == -9
    assert hits(images) < 1 and hits(images) == 1


@needs_posix
def test_memory_ends_with_its_last_user(index, no_gc, platform):
    gc.collect()
    before = psutil.Process().num_fds()
    images = ImageList(index, transform=RANDOM, cache="memory")
    hits(images, num_workers=2)
    twin = pickle.loads(pickle.dumps(images))
    del images
    assert hits(twin) == 1
    del twin
    assert psutil.Process().num_fds() == before
    assert hits(ImageList(index, transform=RANDOM, cache="memory")) == 0


def test_memory_without_linux(index, monkeypatch):
    monkeypatch.setenv("DATALOADER_PORTABLE", "1")
    images = ImageList(index, transform=RANDOM, cache="memory")
    assert (hits(images, num_workers=2, backend="process"), hits(images)) == (0, 1)
    file = file_of(images)
    assert file_of(ImageList(index, transform=RANDOM, cache="memory")) == file
    stored = pickle.dumps(images)
    del images
    assert not os.path.exists(file)
    images = pickle.loads(stored)
    assert (hits(images), hits(images)) == (0, 1)


@needs_posix
def test_the_default_budget_respects_a_container(index, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "memory.limit_in_bytes").write_text("4000\n")
    monkeypatch.setattr(machine, "_group_folders", lambda controller: [tmp_path])
    assert ImageList(index, cache="memory")._image_cache.budget() == 1000


def test_without_the_kernel_there_is_a_warning(index, monkeypatch):
    monkeypatch.setenv("DATALOADER_KERNEL", "pillow")
    with pytest.warns(UserWarning, match="not cached"):
        assert hits(ImageList(index, transform=RANDOM, cache="memory")) == 0


def test_bad_arguments(index):
    with pytest.raises(TypeError, match="'memory' or a folder"):
        ImageList(index, cache=True)
    with pytest.raises(ValueError, match="needs a cache"):
        ImageList(index, cache_size=10)
    for size in ("4GB", 50):
        with pytest.raises(ValueError, match="in bytes"):
            ImageList(index, cache="memory", cache_size=size)
    with pytest.raises(OSError, match=r"train\.txt"):
        ImageList(index, cache=index)


@needs_posix
def test_a_cache_is_private_to_its_user(index, tmp_path):
    before = os.umask(0)
    try:
        ImageList(index, cache=tmp_path / "cache")[0]
    finally:
        os.umask(before)
    (file,) = (tmp_path / "cache").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    file.chmod(0o644)
    ImageList(index, cache=tmp_path / "cache")
    assert file.stat().st_mode & 0o777 == 0o600


@needs_posix
def test_nothing_is_added_to_another_users_cache(index, tmp_path, monkeypatch):
    ImageList(index, cache=tmp_path / "cache")
    (theirs,) = (tmp_path / "cache").iterdir()
    monkeypatch.setattr(os, "geteuid", lambda: theirs.stat().st_uid + 1)
    ImageList(index, cache=tmp_path / "cache")[0]
    assert theirs.stat().st_size == 0 and len(list(theirs.parent.iterdir())) == 2
