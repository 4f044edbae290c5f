"""Keeping decoded images in a cache: their keys, and their pixels as its records."""

import hashlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import PIL
from PIL import Image, ImageFile

from dataloader.core.options import check_cache
from dataloader.core.sizes import Size
from dataloader.core.tally import current_tally
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.formats.jpeg import Jpeg
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.modes import is_transparent, would_clip
from dataloader.pixels.pillow import decode
from dataloader.pixels.view import View
from dataloader.storage.cache.cache import Cache
from dataloader.storage.cache.downloads import FileCache
from dataloader.storage.cache.locations import find_location
from dataloader.storage.cache.store import Grid, Store, record_size
from dataloader.storage.source import Source
from dataloader.storage.spans import Storage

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


class CacheSession:
    """One thread's use of an open cache, which lasts for one batch or one image."""

    def __init__(self, cache: Cache, store: Store, source: Source) -> None:
        self._cache = cache
        self._store = store
        self._source = source

    def look_up(
        self, paths: Sequence[str], exif: bool, draft: Size | None, steps: str, on_white: bool
    ) -> list[Entry]:
        """Call this before reading the files. `steps` tells how images are prepared."""
        steps = steps if draft is None else f"draft {draft};{steps}"
        usable = {at: mark for at, mark in enumerate(self._source.fingerprints(paths)) if mark}
        files = [(paths[at], mark) for at, mark in usable.items()]
        keys = make_keys(files, exif, f"alpha={'white' if on_white else 'drop'};{steps}")
        entries = [UNCACHEABLE] * len(paths)
        for at, key, found in zip(usable, keys, self._find(keys), strict=True):
            entries[at] = Entry(key, *found, paths[at], usable[at])
        lacking = [at for at in usable if entries[at].pixels is None]
        keys = make_keys([(paths[at], usable[at]) for at in lacking], exif, steps)
        for at, (pixels, prepared) in zip(lacking, self._find(keys), strict=True):
            if pixels and self._is_plain(paths[at], on_white):
                entries[at] = entries[at]._replace(pixels=pixels, prepared=prepared)
        return entries

    def _find(self, keys: list[bytes]) -> list[tuple[Pixels | None, bool]]:
        """The kernel reads a record as it does an encoded image, and only the rows under a crop."""
        return [(record and Pixels._make(record), flag) for record, flag in self._store.find(keys)]

    def _is_plain(self, path: str, on_white: bool) -> bool:
        """A key without `alpha=` stands for `convert("RGB")`, which suits most files still."""
        try:
            with self._source.open(path) as file:
                if file.read(len(Jpeg.signature)) == Jpeg.signature:
                    return True
                file.seek(0)
                image = Image.open(file)
        except Exception:  # Decoding it will say what is wrong.
            return False
        return not would_clip(image) and not (on_white and is_transparent(image))

    def has_room(self, size: Size, mode: str) -> bool:
        return not self._cache.is_resting() and self._store.has_room(record_size(size, len(mode)))

    def store(self, entry: Entry, pixels: Pixels, prepared: bool) -> None:
        """Add pixels that were read after `look_up`, unless the file has changed meanwhile."""
        wanted = entry.key and self.has_room(pixels.size, pixels.mode)
        if wanted and self._source.fingerprints([entry.path])[0] == entry.fingerprint:
            try:
                grid = Grid(pixels.data, pixels.size, depth=len(pixels.mode))
                self._store.add(entry.key, grid, flag=prepared, replace=entry.pixels is not None)
            except OSError as error:
                self._cache.fail(error)


@contextmanager
def session_of(cache: Cache, source: Source) -> Iterator[CacheSession | None]:
    with cache.opened() as store:
        yield None if store is None else CacheSession(cache, store, source)
        if store is not None:
            counts = current_tally().images
            counts.cache_bytes = max(counts.cache_bytes, store.used_bytes())


def decode_with_cache(
    cache: Cache, source: Source, path: str, exif: bool, draft: Size | None, on_white: bool
) -> Image.Image:
    """Load one whole image, for the plain path. Cached or not, it has no metadata."""
    kernel = choose_kernel()
    with session_of(cache, source) as session:
        if session is None or isinstance(kernel, Unsupported):
            image = decode(source, path, exif, draft, on_white)
            return Image.frombytes(image.mode, image.size, image.tobytes())
        (entry,) = session.look_up([os.fsdecode(path)], exif, draft, "", on_white)
        pixels = entry.pixels and kernel.pixels(entry.pixels, View.whole(entry.pixels.size))
        if pixels:
            current_tally().cached_samples += 1
        else:
            image = decode(source, path, exif, draft, on_white)
            pixels = kernel.pixels(image, View.whole(image.size))
            assert pixels is not None
            session.store(entry, pixels, prepared=True)
    return as_image(pixels)


def make_cache(cache: Any, size: Any, index_file: str, rows: int) -> Cache | None:
    """Check the arguments of a dataset or a loader, and make the cache that they ask for."""
    budget = check_cache(cache, size)
    if cache is None:
        return None
    kernel = choose_kernel()
    if isinstance(kernel, Unsupported):
        warnings.warn(f"Images are not cached: {kernel.reason}.", stacklevel=3)
        return None
    return Cache(find_location(cache, index_file), rows, budget)


def cache_for(
    storage: Storage | None, cache: Any, size: Any, title: str, rows: int
) -> Cache | None:
    """Return the cache for decoded images. A remote storage takes it for its bytes instead."""
    made = make_cache(cache, size, title, rows)
    if made is None or storage is None or not storage.is_remote:
        return made
    confirmed = None
    if getattr(storage, "has_loose_objects", False):
        confirmed = make_cache("memory", None, f"/run {os.urandom(16).hex()}", rows)
    storage.cache = FileCache(made, confirmed)  # type: ignore[attr-defined]
    return None
