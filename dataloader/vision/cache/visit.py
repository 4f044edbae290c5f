"""Looking images up in a cache and adding them. A cache that fails costs time and nothing else."""

import hashlib
import os
import struct
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import PIL
from PIL import Image, ImageFile

from dataloader.core.options import check_count
from dataloader.core.task import check_cancelled, count_cached
from dataloader.vision.cache.places import Place, find_place
from dataloader.vision.cache.store import Store, record_size, records
from dataloader.vision.decode import Pixels, as_image, decode
from dataloader.vision.geometry import Size
from dataloader.vision.kernel import choose_kernel
from dataloader.vision.plan import View
from dataloader.vision.readers import system_name

# Inode, size, and the seconds and nanoseconds of the last modification and the last change.
Stamp = tuple[int, int, int, int, int, int]
_STAMP = struct.Struct("<Q5q")

# File times advance in ticks, so a second change within one tick would not show.
_TICK = 0.02
_COARSE_TICK = 2.0  # where they are whole seconds
_REST = 30.0  # seconds without writing, after a failure


class Entry(NamedTuple):
    key: bytes  # empty if the file cannot be cached
    pixels: Pixels | None = None
    prepared: bool = False
    name: bytes = b""
    stamp: Stamp | None = None


ABSENT = Entry(b"")


def describe(exif: bool, steps: str) -> str:
    """All that decides a file's pixels, apart from Pillow's version."""
    return f"exif={bool(exif)};truncated={bool(ImageFile.LOAD_TRUNCATED_IMAGES)};{steps}"


def make_key(name: bytes, stamp: Stamp, recipe: str, pillow: str = PIL.__version__) -> bytes:
    parts = (name, pillow.encode(), recipe.encode(), _STAMP.pack(*stamp))
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


class Cache:
    """One dataset's cache. It holds no open file between visits, so threads and forks can share."""

    def __init__(self, place: Place, rows: int, budget: int | None) -> None:
        self._place, self._rows = place, rows
        self._size = budget
        self._warned = False
        self._resting_until = 0.0
        self._open().close()  # a folder that cannot be used is an error now

    @contextmanager
    def visit(self) -> Iterator["Visit | None"]:
        store = None
        try:
            store = self._open()
        except OSError as error:
            self.fail(error)
        try:
            yield None if store is None else Visit(self, store)
        finally:
            if store is not None:
                store.close()

    def decode(self, path: str, exif: bool) -> Image.Image:
        """One whole image, for the plain path. Cached or not, it has no metadata."""
        kernel = choose_kernel()
        with self.visit() as visit:
            if visit is None or isinstance(kernel, str):
                image = decode(path, exif)
                return Image.frombytes(image.mode, image.size, image.tobytes())
            (entry,) = visit.look_up([os.fsdecode(path)], exif, "")
            pixels = entry.pixels and kernel.pixels(entry.pixels, View.whole(entry.pixels.size))
            if pixels:
                count_cached()
            else:
                image = decode(path, exif)
                pixels = kernel.pixels(image, View.whole(image.size))
                assert pixels is not None
                visit.store(entry, pixels, prepared=True)
        return as_image(pixels)

    def budget(self) -> int:
        return self._size or self._place.default_budget()

    def remedy(self) -> str:
        """What to do about images that are decoded although there is a cache."""
        path, title, budget = self._place.path, self._place.title, self.budget()
        if self.is_resting() or not os.access(path, os.W_OK):
            return f"make the cache {title} writable"
        if os.path.getsize(path) > budget - max(budget / 50, 1 << 20):
            return f"the cache {title} is full, so raise cache_size, or delete it if it is stale"
        return "let one epoch fill the cache, and if one has, look for a warning about it"

    def fail(self, error: OSError) -> None:
        self._resting_until = time.monotonic() + _REST
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"Cannot add to the cache {self._place.title}: {error.strerror or error}. Images "
                "that are not in it are decoded each time.",
                stacklevel=1,
            )

    def is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resting_until": 0.0}  # another machine has another clock

    def _open(self) -> Store:
        open_store = partial(Store, self._place.path, self._rows, self.budget)
        try:
            return open_store()
        except (FileNotFoundError, NotADirectoryError):
            self._place.make()
            return open_store()


class Visit:
    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache, self._store = cache, store

    def look_up(self, paths: Sequence[str], exif: bool, steps: str) -> list[Entry]:
        """Call this before reading the files. `steps` tells how images are prepared."""
        names, recipe = tuple(map(system_name, paths)), describe(exif, steps)
        stamps: list[Stamp | None] = []
        while len(stamps) < len(names):
            check_cancelled()
            stamps += records.stamps(names[len(stamps) :])
        usable = [(at, stamp) for at, stamp in enumerate(_settled(stamps)) if stamp]
        keys = [make_key(names[at], stamp, recipe) for at, stamp in usable]
        entries = [ABSENT] * len(names)
        for (at, stamp), key, found in zip(usable, keys, self._store.find(keys), strict=True):
            entries[at] = Entry(key, *found, names[at], stamp)
        return entries

    def has_room(self, size: Size, mode: str) -> bool:
        return not self._cache.is_resting() and self._store.has_room(record_size(size, mode))

    def store(self, entry: Entry, pixels: Pixels, prepared: bool) -> None:
        """Add pixels that were read after `look_up`, in place of any that it found."""
        wanted = entry.key and self.has_room(pixels.size, pixels.mode)
        if wanted and records.stamps((entry.name,)) == [entry.stamp]:
            try:
                self._store.add(entry.key, pixels, prepared, replace=entry.pixels is not None)
            except OSError as error:
                self._cache.fail(error)


def _settled(stamps: list[Stamp | None]) -> list[Stamp | None]:
    """Wait out the tick in which a file was changed. Where that is long, leave the file out."""
    now, wait = time.time(), 0.0
    for at, stamp in enumerate(stamps):
        if stamp and abs(age := now - stamp[4] - stamp[5] * 1e-9) < _COARSE_TICK:
            if stamp[5]:
                wait = max(wait, min(_TICK - age, _TICK))
            else:
                stamps[at] = None
    if wait:
        time.sleep(wait)
    return stamps


def make_cache(cache: Any, size: Any, index_file: str, rows: int) -> Cache | None:
    """From a dataset's arguments."""
    if cache is None:
        if size is not None:
            raise ValueError("cache_size needs a cache: pass cache='memory' or cache=FOLDER")
        return None
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise TypeError(f"cache must be 'memory' or a folder, not {cache!r}")
    whole = int(size) if isinstance(size, float) and size.is_integer() else size
    budget = None if size is None else check_count("cache_size (in bytes)", whole, 4096)
    kernel = choose_kernel()
    if records is None or isinstance(kernel, str):
        reason = kernel if isinstance(kernel, str) else "it needs a POSIX system"
        warnings.warn(f"Images are not cached: {reason}.", stacklevel=3)
        return None
    return Cache(find_place(cache, index_file), rows, budget)
