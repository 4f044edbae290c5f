"""Finding the offsets in each file once, for all ranks and runs."""

import os
import threading
import zipfile
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from dataloader.core.cancellation import Cancellable
from dataloader.core.errors import IndexFileError, escaped, warn
from dataloader.core.progress import progress
from dataloader.core.ranks import process_rank, process_world_size
from dataloader.core.waiting import wake_waiters
from dataloader.storage import parquet, sidecar, tars, zips
from dataloader.storage.locks import locked
from dataloader.storage.revisions import REVISION, is_sound
from dataloader.storage.sidecar import Offsets
from dataloader.storage.spans import Storage, StoredFile
from dataloader.storage.tar_headers import BLOCK, is_header
from dataloader.storage.tars import Reached

_THREADS = 8
_SECONDS_BETWEEN_LOOKS = 0.2  # This is only for the progress bar.
_LOCK_SECONDS = 600.0  # The other rank may be a stopped job, so after this long both scan.
_COMPRESSIONS = {
    b"\x1f\x8b": "gunzip",
    b"BZh": "bunzip2",
    b"\xfd7zXZ\0": "unxz",
    b"\x28\xb5\x2f\xfd": "unzstd",
    b"\x04\x22\x4d\x18": "unlz4",
}


def offsets_of(
    storage: Storage, files: Sequence[StoredFile], but: Collection[str] = ()
) -> Iterator[Offsets]:
    """Yield each file's offsets in turn, without the arrays named in `but` if that saves time."""
    paths = {file: sidecar.sidecar_path(file) for file in files}
    new = {file: path for file, path in paths.items() if not os.path.exists(path)}
    unsaved = _scan_all(storage, new) if new else {}
    for number, file in enumerate(files):
        found = unsaved.get(file) or _stored(file, paths[file], but)
        if found is None:
            # The others are likely as old as this one, and are best scanned together.
            rest = (each for each in files[number:] if each not in unsaved)
            unusable = {each: paths[each] for each in rest if not _stored(each, paths[each], but)}
            unsaved |= _scan_all(storage, unusable)
            found = unsaved.get(file) or _scan_once(storage, file, paths[file])[0]
        yield found


def _stored(file: StoredFile, path: str, but: Collection[str] = ()) -> Offsets | None:
    found = sidecar.read(path, but)
    return found if found is not None and is_sound(found, file) else None


def _scan_all(storage: Storage, new: dict[StoredFile, str]) -> dict[StoredFile, Offsets]:
    """Return the offsets that could not be saved."""
    stop = threading.Event()
    unsaved = {}
    failures = []
    places = dict.fromkeys(new, 0)  # Each scan has got this far.

    def work(file: StoredFile) -> None:
        with Cancellable(stop.is_set):
            offsets, failure = _scan_once(
                storage, file, new[file], partial(places.__setitem__, file)
            )
        places[file] = file.size
        if failure is not None:
            unsaved[file] = offsets
            failures.append(failure)

    def megabytes(pending: set[Future[None]]) -> Iterator[range]:
        shown = 0
        while pending:
            done, pending = wait(pending, _SECONDS_BETWEEN_LOOKS, FIRST_EXCEPTION)
            for each in done:
                each.result()
            yield range(shown, shown := _megabytes(places.values()))

    # Ranks that share the folder each begin elsewhere, and so share the work.
    files = list(new)
    first = len(new) * process_rank() // process_world_size()
    threads = ThreadPoolExecutor(_THREADS, "dataloader-scan")
    try:
        steps = megabytes({threads.submit(work, file) for file in files[first:] + files[:first]})
        deque(progress(steps, _megabytes(f.size for f in new), "scanning, in MB", log_every=10), 0)
    finally:
        stop.set()
        wake_waiters()
        threads.shutdown(cancel_futures=True)
    if failures:
        warn(
            f"Cannot keep the offsets in {sidecar.cache_folder()}: {failures[0]}. Each run will "
            "scan the files again, unless you set DATALOADER_CACHE_DIR to another folder."
        )
    return unsaved


def _megabytes(sizes: Iterable[int]) -> int:
    return sum(-(-size // 10**6) for size in sizes)


def _scan_once(
    storage: Storage, file: StoredFile, path: str, reached: Reached = lambda _: None
) -> tuple[Offsets, str | None]:
    with _turn(f"{path}.lock"):
        found = _stored(file, path)
        if found is not None:
            return found, None
        found = scan(storage, file, reached)
        found.facts["revision"] = REVISION
        try:
            sidecar.write(path, found)
        except OSError as error:
            return found, error.strerror or str(error)
        return found, None


@contextmanager
def _turn(path: str) -> Iterator[None]:
    """Wait for any other process that scans the same file. Without a lock, both will."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            sidecar.make_folder()
            file = stack.enter_context(open(path, "ab", opener=sidecar.open_private))
            stack.enter_context(locked(file.fileno(), _LOCK_SECONDS))
        try:
            yield
        finally:
            with suppress(OSError):
                os.remove(path)


def scan(storage: Storage, file: StoredFile, reached: Reached) -> Offsets:
    try:
        with storage.open(file) as opened:
            start = opened.read(BLOCK)
            if not is_header(start):
                if start.startswith(b"PAR1"):
                    return parquet.scan(opened, file.size)
                _refuse_compressed(start)
                # A zip file is read from its end, so anything may stand before it.
                if start.startswith(b"PK") or zipfile.is_zipfile(opened):
                    return zips.scan(opened)
                _require_empty_tar(start)
        with storage.open(file, sequential=True) as opened:
            return tars.scan(opened, file.size, reached)
    except ValueError as error:
        raise IndexFileError(f"{file.name} {error}", index_file=file.name) from None
    except OSError as error:
        raise type(error)(escaped(f"cannot read {file.name}: {error.strerror or error}")) from None


def _refuse_compressed(start: bytes) -> None:
    for magic, command in _COMPRESSIONS.items():
        if start.startswith(magic):
            raise ValueError(
                f"is compressed, so no image in it can be read alone. Run {command} on it once and "
                "use the plain tar file, which is hardly larger, as images are compressed already"
            )


def _require_empty_tar(start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("is only a Git LFS pointer: run git lfs pull")
    if start != bytes(BLOCK):
        raise ValueError("is not a tar, zip or Parquet file" if start else "is empty")
