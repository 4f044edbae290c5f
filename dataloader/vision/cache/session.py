"""Looking images up in a cache and adding them. A cache that fails costs time and nothing else."""

import hashlib
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import PIL
from PIL import Image, ImageFile

from dataloader.core.dataset import Unsupported
from dataloader.core.options import check_count
from dataloader.sampling.context import current
from dataloader.vision.cache.places import Folder, Place, find_place
from dataloader.vision.cache.store import Store, record_size
from dataloader.vision.decode import Pixels, as_image, decode, is_transparent, would_clip
from dataloader.vision.ops import Size
from dataloader.vision.ops.geometry import View
from dataloader.vision.sources import Source
from dataloader.vision.trials import choose_kernel

_REST = 30.0  # After a failure, nothing is written for this many seconds.
_JPEG_START = b"\xff\xd8"
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Entry(NamedTuple):
    key: bytes  # It is empty if the file cannot be cached.
    pixels: Pixels | None = None
    prepared: bool = False  # If so, the pixels have been through the transform's fixed steps.
    path: str = ""
    fingerprint: bytes = b""


UNCACHEABLE = Entry(b"")


def make_keys(
    files: Iterable[tuple[str, bytes]], exif: bool, steps: str, pillow: str = PIL.__version__
) -> list[bytes]:
    """Hash each path and fingerprint with all else that decides the pixels.

    Disk caches rely on these exact bytes.
    """
    how = f"exif={bool(exif)};truncated={bool(ImageFile.LOAD_TRUNCATED_IMAGES)};{steps}"
    middle = f"\0{pillow}\0{how}\0".encode()
    return [
        hashlib.blake2b(path.encode(*_ENCODING) + middle + fingerprint, digest_size=16).digest()
        for path, fingerprint in files
    ]


class Cache:
    """One dataset's cache. No file stays open between sessions, so threads and forks share it."""

    def __init__(self, place: Place, rows: int, budget: int | None) -> None:
        self._place, self._rows = place, rows
        self._size = budget
        self._warned = False
        self._resting_until = 0.0
        self._open().close()  # A folder that cannot be used is an error now.

    @contextmanager
    def session(self, source: Source) -> Iterator["CacheSession | None"]:
        with self.opened() as store:
            yield None if store is None else CacheSession(self, store, source)

    @contextmanager
    def opened(self) -> Iterator[Store | None]:
        store = None
        try:
            store = self._open()
        except OSError as error:
            self.fail(error)
        try:
            yield store
        finally:
            if store is not None:
                store.close()

    def decode(
        self, source: Source, path: str, exif: bool, draft: Size | None, on_white: bool
    ) -> Image.Image:
        """Load one whole image, for the plain path. Cached or not, it has no metadata."""
        kernel = choose_kernel()
        with self.session(source) as session:
            if session is None or isinstance(kernel, Unsupported):
                image = decode(source, path, exif, draft, on_white)
                return Image.frombytes(image.mode, image.size, image.tobytes())
            (entry,) = session.look_up([os.fsdecode(path)], exif, draft, "", on_white)
            pixels = entry.pixels and kernel.pixels(entry.pixels, View.whole(entry.pixels.size))
            if pixels and current.context is not None:
                current.context.watch.cached_samples += 1
            if not pixels:
                image = decode(source, path, exif, draft, on_white)
                pixels = kernel.pixels(image, View.whole(image.size))
                assert pixels is not None
                session.store(entry, pixels, prepared=True)
        return as_image(pixels)

    def budget(self) -> int:
        return self._size or self._place.default_budget()

    def remedy(self) -> str:
        """Say what to do about images that are decoded although there is a cache."""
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
        return {**vars(self), "_resting_until": 0.0}  # Another machine has another clock.

    def _open(self) -> Store:
        open_store = partial(Store, self._place.path, self._rows, self.budget)
        try:
            return open_store()
        except (FileNotFoundError, NotADirectoryError):
            if isinstance(self._place, Folder):
                os.makedirs(os.path.dirname(self._place.path), 0o700, exist_ok=True)
            return open_store()


class CacheSession:
    """One thread's use of an open cache, which lasts for one batch or one image."""

    def __init__(self, cache: Cache, store: Store, source: Source) -> None:
        self._cache, self._store, self._source = cache, store, source

    def look_up(
        self, paths: Sequence[str], exif: bool, draft: Size | None, steps: str, on_white: bool
    ) -> list[Entry]:
        """Call this before reading the files. `steps` tells how images are prepared."""
        steps = steps if draft is None else f"draft {draft};{steps}"
        usable = {at: mark for at, mark in enumerate(self._source.fingerprints(paths)) if mark}
        files = [(paths[at], mark) for at, mark in usable.items()]
        keys = make_keys(files, exif, f"alpha={'white' if on_white else 'drop'};{steps}")
        entries = [UNCACHEABLE] * len(paths)
        for at, key, found in zip(usable, keys, self._store.find(keys), strict=True):
            entries[at] = Entry(key, *found, paths[at], usable[at])
        lacking = [at for at in usable if entries[at].pixels is None]
        keys = make_keys([(paths[at], usable[at]) for at in lacking], exif, steps)
        for at, (pixels, prepared) in zip(lacking, self._store.find(keys), strict=True):
            if pixels and self._is_plain(paths[at], on_white):
                entries[at] = entries[at]._replace(pixels=pixels, prepared=prepared)
        return entries

    def _is_plain(self, path: str, on_white: bool) -> bool:
        """A key without `alpha=` stands for `convert("RGB")`, which suits most files still."""
        try:
            with self._source.open(path) as file:
                if file.read(2) == _JPEG_START:
                    return True
                file.seek(0)
                image = Image.open(file)
        except Exception:  # Decoding it will say what is wrong.
            return False
        return not would_clip(image) and not (on_white and is_transparent(image))

    def has_room(self, size: Size, mode: str) -> bool:
        return not self._cache.is_resting() and self._store.has_room(record_size(size, mode))

    def store(self, entry: Entry, pixels: Pixels, prepared: bool) -> None:
        """Add pixels that were read after `look_up`, unless the file has changed meanwhile."""
        wanted = entry.key and self.has_room(pixels.size, pixels.mode)
        if wanted and self._source.fingerprints([entry.path])[0] == entry.fingerprint:
            try:
                self._store.add(entry.key, pixels, prepared, replace=entry.pixels is not None)
            except OSError as error:
                self._cache.fail(error)


def make_cache(cache: Any, size: Any, index_file: str, rows: int) -> Cache | None:
    """Check a dataset's arguments, and make the cache that they ask for."""
    if cache is None:
        if size is not None:
            raise ValueError("cache_size needs a cache: pass cache='memory' or cache=FOLDER")
        return None
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise TypeError(f"cache must be 'memory' or a folder, not {cache!r}")
    whole = int(size) if isinstance(size, float) and size.is_integer() else size
    budget = None if size is None else check_count("cache_size (in bytes)", whole, 4096)
    kernel = choose_kernel()
    if isinstance(kernel, Unsupported) or os.name != "posix":
        reason = kernel.reason if isinstance(kernel, Unsupported) else "it needs a POSIX system"
        warnings.warn(f"Images are not cached: {reason}.", stacklevel=3)
        return None
    return Cache(find_place(cache, index_file), rows, budget)
