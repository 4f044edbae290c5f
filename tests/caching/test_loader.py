"""`cache=` on a loader: where it acts, what it keeps, and what `stats()` says."""

import gc
import inspect
import io
import itertools
import os
import pickle
import random
import re
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms as t
from torchvision.datasets import ImageFolder

from dataloader import DataLoader, ImageListDataset, Loader, Preprocess
from dataloader.core import machine
from dataloader.core.errors import DataLoaderError
from dataloader.core.options import RUN_CACHE
from dataloader.storage.cache.locations import Memory
from dataloader.storage.cache.store import Store
from tests.caching.helpers import (
    Reading,
    encoded,
    epoch,
    exif_with,
    pixels_of,
    settled,
    without_cache,
    write_photos,
)
from tests.helpers import LINUX, needs_lazy_images, slow
from tests.images import noise

pytestmark = needs_lazy_images
PHOTO_BYTES = 96 * 64 * 3


def imread(path):
    return cv2.imread(path)


def imdecode(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def from_bytes(data):
    return pixels_of(io.BytesIO(data))


def loader_of(dataset, **options):
    options = {"cache": "memory", "cache_size": own_budget(), **options}
    return Loader(dataset, 4, collate_fn=list, **options)


def own_budget():
    """Loaders with one budget would share their memory. A small one has a small table of chains."""
    test = os.environ["PYTEST_CURRENT_TEST"].encode()
    return (1 << 22) + zlib.crc32(test) % 4096


@pytest.mark.parametrize("read", [pixels_of, imread])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "backend": "thread"},
        {"num_workers": 1, "fuse": False},
        slow({"num_workers": 1, "multiprocessing_context": "spawn"}),
    ],
    ids=str,
)
def test_the_second_epoch_comes_from_the_cache(read, options, tmp_path):
    dataset = Reading(write_photos(tmp_path), read)
    expected = without_cache(dataset)
    with loader_of(dataset, **options) as loader:
        assert epoch(loader) == (expected, 0)
        assert epoch(loader) == (expected, 1)
        stats = loader.stats()
    assert 8 * PHOTO_BYTES < stats.cache_bytes < 10 * PHOTO_BYTES
    assert re.search(r"100% of the images came from the cache of 1\d\d kB", str(stats))
    assert "cache" not in stats.advice


def test_a_fused_transform_gives_torchs_batches(tmp_path):
    steps = t.Compose([t.RandomResizedCrop(24), t.RandomHorizontalFlip(), t.ToTensor()])
    paths = write_photos(tmp_path, 4, (1100, 40)) + write_photos(tmp_path, 4, suffix="png")
    dataset = Reading(paths, lambda path: steps(Image.open(path).convert("RGB")))

    def epochs(kind, **options):
        loader = kind(dataset, 4, True, num_workers=2, generator=torch.manual_seed(0), **options)
        return torch.cat([batch for _ in range(3) for batch in loader]), loader

    found, loader = epochs(DataLoader, cache="memory")
    assert torch.equal(found, epochs(torch.utils.data.DataLoader)[0])
    assert loader.stats().cached_share == loader.stats().fused_share == 1


@pytest.mark.parametrize("kind", ["folder", "list", "list with its own"])
def test_the_tuned_path_has_it_too(kind, tmp_path):
    (tmp_path / "a").mkdir()
    write_photos(tmp_path / "a", 4)
    write_photos(tmp_path / "a", 4, suffix="webp")
    if kind == "folder":
        dataset = ImageFolder(tmp_path, t.Compose([t.CenterCrop(64), t.ToTensor()]))
    else:
        own = {"cache": tmp_path / "own"} if kind.endswith("own") else {}
        dataset = ImageListDataset(tmp_path, transform=Preprocess(64), **own)
    expected = torch.cat([images for images, _ in DataLoader(dataset, 4)])
    loader = DataLoader(dataset, 4, num_workers=2, cache="memory", cache_size=own_budget())
    for _ in range(2):
        assert torch.equal(torch.cat([images for images, _ in loader]), expected)
    stats = loader.stats()
    assert (stats.path, stats.cached_share) == ("tuned", 1)
    assert stats.cache_bytes < 8 * PHOTO_BYTES


def test_a_folder_serves_other_loaders_and_is_private(tmp_path):
    paths = write_photos(tmp_path)
    epoch(loader_of(Reading(paths, pixels_of), cache=tmp_path / "cache"))
    other = Reading(paths[2:], pixels_of)
    loader = pickle.loads(pickle.dumps(loader_of(other, cache=tmp_path / "cache")))
    assert epoch(loader) == (without_cache(other), 1)
    (file,) = (tmp_path / "cache").iterdir()
    assert file.stat().st_mode & 0o077 == 0


def test_memory_is_shared_by_loaders_and_ends_with_the_last(tmp_path):
    dataset = Reading(write_photos(tmp_path), pixels_of)
    descriptors = psutil.Process().num_fds()
    loader = loader_of(dataset)
    epoch(loader)
    loader = loader_of(dataset)
    assert epoch(loader)[1] == LINUX
    del loader
    assert psutil.Process().num_fds() == descriptors
    assert epoch(loader_of(dataset))[1] == 0


def test_an_image_outlives_its_loader(tmp_path):
    paths = write_photos(tmp_path, suffix="png")
    epoch(loader_of(Reading(paths, pixels_of), cache=tmp_path))
    loader = loader_of(Reading(paths, lambda path: Image.open(path).convert("RGB")), cache=tmp_path)
    images = [image for batch in loader for image in batch]
    assert loader.stats().cached_share == 1
    del loader
    gc.collect()
    assert [image.tobytes() for image in images] == without_cache(Reading(paths, pixels_of))


@pytest.mark.parametrize("read", [pixels_of, imread])
def test_a_replaced_file_is_noticed(read, tmp_path):
    paths = write_photos(tmp_path, 4, suffix="png", compress_level=0)
    dataset = Reading(paths, read)
    loader = loader_of(dataset)
    epoch(loader)
    before = os.stat(paths[0])
    Path(paths[0]).write_bytes(Path(paths[1]).read_bytes())
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize(paths[0]) == before.st_size
    settled(paths[0])
    assert epoch(loader) == (without_cache(dataset), 0.75)
    assert epoch(loader) == (without_cache(dataset), 1)


def resized(path):
    return Image.open(path).convert("RGB").resize((40, 30), Image.BILINEAR)


def upright_and_cropped(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return t.CenterCrop(30)(t.Resize(40)(image))


def resized_and_randomly_cropped(path):
    return t.RandomCrop(20)(resized(path))


@pytest.mark.parametrize("read", [resized, upright_and_cropped, resized_and_randomly_cropped])
@pytest.mark.parametrize("kind", [("jpg", "RGB"), ("png", "RGBA"), ("webp", "RGB")], ids=str)
def test_fixed_steps_are_stored_in_place_of_the_photo(read, kind, tmp_path):
    suffix, mode = kind
    if read is upright_and_cropped:
        mode = "L" if mode == "RGBA" else mode  # The turn comes before `convert`.
    paths = [tmp_path / f"{number}.{suffix}" for number in range(8)]
    for number, path in enumerate(paths):
        photo = noise(160 + 9 * number, 130 - number, mode, seed=number)
        photo.save(path, exif=exif_with([1, 6, 1, 3][number % 4]))
    dataset = Reading(settled(*paths), lambda path: np.array(read(path)))
    loader = loader_of(dataset)
    for share in (0, 1):
        torch.manual_seed(share)
        expected = without_cache(dataset)
        torch.manual_seed(share)
        assert epoch(loader) == (expected, share)
    assert loader.stats().cache_bytes < 160 * 130 * 3


def randomly_cropped_and_resized(path):
    return t.RandomResizedCrop(20)(Image.open(path))


def randomly_resized(path):
    return Image.open(path).resize((random.randint(10, 60), random.randint(10, 60)))


@pytest.mark.parametrize("read", [randomly_cropped_and_resized, randomly_resized])
def test_random_steps_are_not(read, tmp_path):
    dataset = Reading(write_photos(tmp_path, 16), lambda path: np.array(read(path)))
    loader = loader_of(dataset)
    for number in range(6):
        found = []
        for load in (partial(without_cache, dataset), lambda: epoch(loader)[0]):
            random.seed(number)
            torch.manual_seed(number)
            found.append(load())
        assert found[0] == found[1]
    assert loader.stats().cached_share == 1
    assert loader.stats().cache_bytes < 18 * PHOTO_BYTES


@pytest.mark.skipif(not LINUX, reason="counts the bytes that are read")
def test_a_crop_reads_little_more_than_its_own_pixels(tmp_path):
    paths = write_photos(tmp_path, 1, (3000, 400))
    dataset = Reading(paths, lambda path: Image.open(path).crop((901, 7, 1101, 107)).tobytes())
    loader = loader_of(dataset)
    expected, _ = epoch(loader)
    before = psutil.Process().io_counters().read_chars
    assert epoch(loader) == (expected, 1)
    header = io.DEFAULT_BUFFER_SIZE  # Pillow reads this much of the file to open it.
    assert psutil.Process().io_counters().read_chars - before - header < 3000 * 400 * 3 / 8


@pytest.mark.parametrize("read", [pixels_of, imread])
def test_half_a_budget_gives_half_the_hits(read, tmp_path):
    dataset = Reading(write_photos(tmp_path, 40), read)
    budget = 20 * PHOTO_BYTES
    options = {"num_workers": 2, "persistent_workers": True, "cache_size": budget}
    expected = sorted(without_cache(dataset))
    with loader_of(dataset, shuffle=True, cache=tmp_path / "cache", **options) as loader:
        epoch(loader)
        for _ in range(9):
            found, share = epoch(loader)
            assert sorted(found) == expected and 0.4 < share <= 0.5
    (file,) = (tmp_path / "cache").iterdir()
    assert file.stat().st_size <= budget


def with_noise_by_opencv(seed):
    _, data = cv2.imencode(".jpg", np.array(noise(96, 64, seed=seed)))
    return cv2.imdecode(data, cv2.IMREAD_COLOR)


def with_noise_by_pillow(seed):
    return from_bytes(encoded(noise(96, 64, seed=seed), "JPEG"))


@pytest.mark.parametrize("read", [with_noise_by_opencv, with_noise_by_pillow])
def test_what_the_dataset_has_just_encoded_is_not_kept(read):
    loader = loader_of(Reading(range(8), read))
    epoch(loader)
    assert loader.stats().cache_bytes == 0


@pytest.mark.parametrize("read", [pixels_of, imread])
@pytest.mark.parametrize("files", [{"suffix": "bmp"}, {"suffix": "png", "size": (28, 28)}], ids=str)
def test_what_is_cheap_to_decode_is_not_kept(read, files, tmp_path):
    dataset = Reading(write_photos(tmp_path, **files), read)
    loader = loader_of(dataset)
    assert [epoch(loader) for _ in range(2)] == [(without_cache(dataset), 0)] * 2
    assert loader.stats().cache_bytes == 0


class Stream:
    def __init__(self, files, read):
        self.files = files
        self.read = read

    def __iter__(self):
        return map(self.read, self.files)


@pytest.mark.parametrize("read", [from_bytes, imdecode])
def test_a_stream_fills_the_cache_only_once_it_repeats(read):
    files = [encoded(noise(96, 64, seed=seed), "JPEG") for seed in range(32)]
    loader = loader_of(Stream(files, read), cache_size=40 * PHOTO_BYTES + len(read.__name__))
    expected = without_cache(Reading(files, read))
    assert epoch(loader) == (expected, 0)
    assert 9 * PHOTO_BYTES < loader.stats().cache_bytes < 13 * PHOTO_BYTES
    assert epoch(loader) == (expected, pytest.approx(10 / 32, abs=0.05))
    assert epoch(loader) == (expected, 1)


@pytest.mark.parametrize("read", [from_bytes, imdecode])
def test_bytes_that_never_come_again_stop_filling_it(read):
    photo = encoded(noise(96, 64), "JPEG")
    numbers = itertools.count()
    loader = loader_of(Reading(range(16), lambda _: read(photo + bytes(next(numbers)))))
    for _ in range(6):
        epoch(loader)
    assert loader.stats().cache_bytes < 24 * PHOTO_BYTES


@pytest.mark.parametrize("read", [pixels_of, imread, resized], ids=lambda read: read.__name__)
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_damaged_records_are_decoded_and_stored_again(read, mode, tmp_path):
    paths = write_photos(tmp_path, 4, suffix="png", mode=mode)
    dataset = Reading(paths, lambda path: np.array(read(path)))
    epoch(loader_of(dataset, cache=tmp_path / "cache"))
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    first = len(whole) - len(whole[32 + 8 * 1024 :])
    expected = without_cache(dataset)
    misses = 0
    for at in [first + 45, *range(first, len(whole), (len(whole) - first) // 7)]:
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        loader = loader_of(dataset, cache=tmp_path / "cache")
        found, share = epoch(loader)
        misses += share < 1
        assert found == expected and epoch(loader) == (expected, 1)
    assert misses >= 8


def die_in_a_write(survived, worker):
    write = os.pwrite
    calls = itertools.count()

    def torn(descriptor, data, at):
        if next(calls) < survived:
            return write(descriptor, data, at)
        write(descriptor, data[: len(data) // 2], at)
        os.kill(os.getpid(), signal.SIGKILL)

    os.pwrite = torn


@pytest.mark.parametrize("read", [pixels_of, imread])
def test_workers_that_are_killed_while_writing_leave_no_wrong_pixel(read, tmp_path):
    dataset = Reading(write_photos(tmp_path), read)
    expected = without_cache(dataset)
    for survived in range(7):  # The header, and three writes for each of two records.
        place = tmp_path / f"cache-{survived}"
        kill = partial(die_in_a_write, survived)
        with pytest.raises(DataLoaderError, match="SIGKILL"):
            epoch(loader_of(dataset, cache=place, num_workers=1, worker_init_fn=kill))
        loader = loader_of(dataset, cache=place)
        assert epoch(loader)[0] == expected
        assert epoch(loader) == (expected, 1)


def test_the_default_budget_counts_what_a_container_uses(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("10000\n")
    (tmp_path / "memory.current").write_text("9000\n")
    (tmp_path / "memory.stat").write_text("anon 5000\nactive_file 1000\ninactive_file 2000\n")
    monkeypatch.setattr(machine, "_group_folders", lambda controller: [tmp_path])
    assert machine.free_memory() == 4000


@pytest.mark.skipif(not LINUX, reason="finds the caches under /proc")
def test_all_caches_in_memory_take_at_most_half(monkeypatch):
    from dataloader.storage.cache import locations

    ours, other = Memory("/ours"), Memory("/another rank's")
    Path(other.path).write_bytes(bytes(3 << 20))
    found = [link for link, _ in locations._open_files() if link.startswith("/proc/self/")]
    monkeypatch.setattr(
        locations,
        "_open_files",
        lambda: [(each, os.readlink(each)) for each in found if os.path.exists(each)],
    )
    monkeypatch.setattr(locations, "free_memory", lambda: 5 << 20)
    locations._links_to_caches.cache_clear()
    assert ours.default_budget() == 1 << 20
    assert other.default_budget() == 2 << 20
    locations._links_to_caches.cache_clear()


def test_bad_arguments(tmp_path):
    with pytest.raises(TypeError, match="'memory' or a folder"):
        DataLoader(range(3), cache=True)
    with pytest.raises(ValueError, match="needs a cache"):
        DataLoader(range(3), cache_size=1e9)
    with pytest.raises(ValueError, match="in bytes"):
        Loader(range(3), cache="memory", cache_size="4GB")
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        DataLoader(range(3), cache=tmp_path / "file")


def test_a_cache_may_be_set_between_loops(tmp_path):
    dataset = Reading(write_photos(tmp_path), imread)
    with Loader(dataset, 4, num_workers=1, persistent_workers=True) as loader:
        shares = []
        for cache in (None, "memory", "memory", None):
            loader.cache = cache
            shares.append(epoch(loader)[1])
    assert shares == [0, 0, 1, 0]


@pytest.mark.parametrize("read", [pixels_of, imread])
def test_without_a_cache_stats_say_what_one_would_need(read, tmp_path):
    paths = write_photos(tmp_path, 1, (500, 400), progressive=True) * 10
    dataset = Reading(paths, lambda path: read(path)[:4, :4].copy())
    loader = Loader(dataset, 5, num_workers=1)
    epoch(loader)
    advice = loader.stats().cache_advice
    assert re.fullmatch(r"A cache would save about \d+% .* up to 6.0 MB for 10 samples.", advice)
    assert "6.0 MB" in str(loader.stats())
    loader.cache = "memory"
    epoch(loader)
    assert not loader.stats().cache_advice


def used_by_a_thread(path):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(np.array, loaded(path)).result()


def loaded(path):
    image = Image.open(path)
    image.load()
    return image


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("read", "most"), [(loaded, 10), (resized, 3), (used_by_a_thread, 10)])
def test_images_that_the_loading_thread_does_not_use_are_stored(
    read, most, workers, tmp_path, monkeypatch
):
    dataset = Reading(write_photos(tmp_path, suffix="png"), read)
    expected = without_cache(dataset)
    loader = loader_of(dataset, num_workers=workers)
    assert epoch(loader) == (expected, 0)
    monkeypatch.setattr(Image, "_getdecoder", partial(only_raw, Image._getdecoder))
    assert epoch(loader) == (expected, 1)
    assert loader.stats().cache_bytes < most * PHOTO_BYTES


def only_raw(get_decoder, mode, name, *more):
    assert name == "raw"
    return get_decoder(mode, name, *more)


def test_a_converted_image_is_made_from_the_stored_one(tmp_path):
    paths = write_photos(tmp_path, 4, suffix="png", mode="RGBA")
    expected = without_cache(Reading(paths, pixels_of))
    epoch(loader_of(Reading(paths, loaded), cache=tmp_path))

    def read(path):
        image = Image.open(path).convert("RGB")
        os.remove(path)
        return np.array(image)

    assert epoch(loader_of(Reading(paths, read), cache=tmp_path)) == (expected, 1)


def test_kept_images_of_many_loops_share_one_descriptor(tmp_path):
    loader = loader_of(Reading(write_photos(tmp_path, 1), loaded))
    kept = [list(loader) for _ in range(2)]
    descriptors = psutil.Process().num_fds()
    kept += [list(loader) for _ in range(5)]
    assert psutil.Process().num_fds() == descriptors


def test_a_stream_is_not_asked_for_its_length():
    class Counting(Stream):
        def __len__(self):
            pytest.fail("it would be read")

    assert [batch for batch in loader_of(Counting(range(3), int))] == [[0, 1, 2]]  # noqa: C416


@pytest.mark.parametrize("method", ["_write", "catch_up", "used_bytes"])
def test_a_failing_store_costs_only_time(method, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("stale")

    paths = write_photos(tmp_path)
    dataset = Reading(paths, imread)
    epoch(loader_of(Reading(paths[:4], imread), cache=tmp_path))
    loader = loader_of(dataset, cache=tmp_path)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="stale"):
        patch.setattr(Store, method, fail)
        assert epoch(loader)[0] == without_cache(dataset)
    assert epoch(loader) == (without_cache(dataset), 0.5)


@pytest.mark.parametrize("cache", [None, "memory"])
def test_a_function_of_opencv_that_the_program_holds_is_left_alone(tmp_path, cache):
    original = cv2.imread
    dataset = Reading(write_photos(tmp_path), lambda path: cv2.imread is original)
    assert all(batch.all() for batch in Loader(dataset, 2, num_workers=2, cache=cache))


def test_the_stand_in_for_opencv_behaves_as_a_built_in_function(tmp_path):
    def read(path):
        flags = {inspect.unwrap(cv2.imread): cv2.IMREAD_COLOR}
        reader = type("Reader", (), {"read": cv2.imread})()
        return reader.read(path, flags[cv2.imread])

    dataset = Reading(write_photos(tmp_path), read)
    loader = loader_of(dataset)
    assert [epoch(loader) for _ in range(2)] == [(without_cache(dataset), n) for n in (0, 1)]
    with mock.patch("cv2.imread", return_value=7):
        assert list(loader_of(Reading(["a"], imread))) == [[7]]


def test_programs_may_use_the_names_of_the_options(monkeypatch):
    class Remembering(DataLoader):
        def __iter__(self):
            if not hasattr(self, "cache"):
                self.cache = list(super().__iter__())
            return iter(self.cache)

    assert len(list(Remembering(range(3)))) == 3
    loader = DataLoader(range(3))
    assert loader.cache is None
    loader.cache = {}
    loader.cache_size = 100
    assert len(list(loader)) == 3


def test_false_declines_the_cache_of_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv(RUN_CACHE, str(tmp_path / "cache"))
    dataset = Reading(write_photos(tmp_path), imread)
    assert [epoch(Loader(dataset, cache=cache))[1] for cache in (None, False, None)] == [0, 0, 1]


@pytest.mark.parametrize("place", ["ram", "Memory", "s3://bucket/cache"])
def test_a_mistyped_place_makes_no_folder(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="'memory' or a"):
        Loader(range(3), cache=place)
    assert not os.listdir()


def test_tags_that_the_dataset_has_not_read_give_no_warning(tmp_path):
    paths = write_photos(tmp_path, 1, dpi=(72, 72), exif=exif_with(6)[:-8])
    dataset = Reading(paths, lambda path: Image.open(path).transpose(2).resize((40, 40)).tobytes())
    assert epoch(loader_of(dataset))[0] == without_cache(dataset)
