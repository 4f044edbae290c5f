"""Running a function in a forked copy of this process, so that the script goes on undisturbed.

A loop moves generators, samplers and streams, and a dataset may change anything that it holds. In
a copy, all of that is thrown away, and every copy begins from the same random state. A fork still
shares some things with its parent, and the copy lets go of each:

- It has its own offset in each file that is read, and can write to none of those. A copy of such a
  file would not do, since a database keeps its journal beside the real one.
- It has no inherited connection.
- Pipes, Unix sockets and files that are only written lead nowhere. So it takes nothing out of a
  queue, and adds nothing to a log.
- It has its own copy of small pieces of shared memory, such as counters and locks. It cannot write
  to large ones, and dies if it tries.
"""

import gc
import multiprocessing
import os
import signal
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

import torch

from dataloader.core import generators, mappings
from dataloader.engine import loops
from dataloader.sampling import agreement
from dataloader.torch import hooks
from dataloader.workers.inherited import connections, files
from dataloader.workers.inherited.descriptors import Descriptor, open_descriptors
from dataloader.workers.process import deadlock
from dataloader.workers.process.garbage import without_collecting

if sys.platform == "linux":
    import fcntl

_T = TypeVar("_T")

_PATIENCE = 60
_FAREWELL = 10  # A copy has this many seconds to end its workers.
_BETWEEN_LOOKS = 10  # It is checked for a deadlock after this many tenths of a second.
_COPIED_BYTES = 64 << 20
_CAUSE_OF_HANGS = "as it does if the dataset or the sampler needs a thread or another rank"


class CopyFailed(Exception):
    """Its text continues the sentence "The trial ..."."""


class _Inherited(NamedTuple):
    states: generators.States
    files: list[files.OpenFile]
    descriptors: list[Descriptor]
    scratch: str


def in_copy(function: Callable[[], _T]) -> _T:
    # A copy that is killed cannot remove its temporary files.
    with tempfile.TemporaryDirectory(prefix="") as scratch:
        result: _T = _fork(function, scratch)
    return result


def _fork(function: Callable[[], Any], scratch: str) -> Any:
    inherited = _Inherited(
        states=generators.get_states(generators.global_generators()),
        files=files.find_open_files(),
        descriptors=list(open_descriptors()),
        scratch=scratch,
    )
    reader, writer = multiprocessing.Pipe(duplex=False)
    process: Any = multiprocessing.get_context("fork").Process(
        target=_run, args=(function, inherited, writer), daemon=False
    )
    with reader:
        with writer:
            # `start` would refuse to work in a daemon.
            popen = without_collecting(partial(process._Popen, process))
        try:
            result = _receive(reader, popen)
            popen.wait(_FAREWELL)
            return result
        finally:
            _end(popen)


def _receive(reader: Connection, popen: Any) -> Any:
    # The copy's workers hold the pipe too, so its death need not close that.
    sleepers = None
    for tenths in range(1, _PATIENCE * 10 + 1):
        if not tenths % _BETWEEN_LOOKS:
            before = sleepers
            sleepers = deadlock.find_sleepers(popen.pid)
            if sleepers is not None and sleepers == before:
                raise CopyFailed(f"deadlocked, {_CAUSE_OF_HANGS}")
        has_died = popen.poll() is not None
        with suppress(EOFError):
            if reader.poll(0 if has_died else 0.1):
                error, result = reader.recv()
                if error:
                    raise CopyFailed(f"raised {error}")
                return result
        if has_died and popen.returncode == -signal.SIGSEGV:
            raise CopyFailed("crashed, as it does if the dataset writes to large shared memory")
        if has_died:
            raise CopyFailed(f"ended with the status {popen.returncode}")
    raise CopyFailed(f"did not finish within {_PATIENCE} seconds, {_CAUSE_OF_HANGS}")


def _end(popen: Any) -> None:
    """The copy leads a process group, which has its workers too."""
    if popen.returncode != 0:
        with suppress(OSError):
            os.killpg(popen.pid, signal.SIGKILL)
        popen.kill()
    popen.wait()
    popen.close()


def _run(function: Callable[[], Any], inherited: _Inherited, writer: Connection) -> None:
    try:
        _set_apart(inherited)
        writer.send((None, function()))
    except BaseException as error:
        writer.send((f"{type(error).__name__}: {error}", None))


def _set_apart(inherited: _Inherited) -> None:
    gc.freeze()  # Collecting the parent's garbage would run its destructors.
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_PATIENCE + _FAREWELL)  # This ends it even if its parent has been killed.
    torch.set_num_threads(1)  # Its thread pool does not survive a fork.
    for listeners in (hooks.on_loader, hooks.before_loop, loops.observers):
        listeners.clear()
    agreement.is_cut_off = True
    # A fork server belongs to the process that has started it.
    vars(forkserver._forkserver).update(vars(forkserver.ForkServer()))
    _cut_channels(inherited.descriptors)
    if files.reopen(list(map(_for_reading, inherited.files))):
        raise OSError("an open file cannot be opened again, and would share its offset")
    tempfile.tempdir = inherited.scratch
    vars(multiprocessing.current_process())["_config"].pop("tempdir", None)
    _unshare_memory()
    # Python gives `random` a new seed in every fork.
    generators.set_states(generators.global_generators(), inherited.states)


def _for_reading(file: files.OpenFile) -> files.OpenFile:
    return file._replace(flags=file.flags & ~(os.O_ACCMODE | os.O_APPEND) | os.O_RDONLY)


def _cut_channels(descriptors: list[Descriptor]) -> None:
    connections.cut_inherited(was_forked=True)
    tracker = resource_tracker._resource_tracker._fd  # type: ignore[attr-defined]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for each in descriptors:
        if each.number != tracker and each.is_unchanged() and _is_channel(each):
            os.dup2(nowhere, each.number, os.get_inheritable(each.number))
    os.close(nowhere)


def _is_channel(descriptor: Descriptor) -> bool:
    mode = descriptor.about.st_mode
    access = fcntl.fcntl(descriptor.number, fcntl.F_GETFL) & os.O_ACCMODE
    is_standard = descriptor.number <= 2
    return is_standard or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or access == os.O_WRONLY


def _unshare_memory() -> None:
    room = _COPIED_BYTES
    for size, address in sorted(_shared_mappings()):
        room -= size
        if room >= 0:
            mappings.replace_with_copy(address, size)
        else:
            mappings.make_read_only(address, size)


def _shared_mappings() -> list[tuple[int, int]]:
    """List the size and address of each that can be written, unless it is a device's."""
    found = []
    with open("/proc/self/maps", "rb") as maps:
        for span, access, _, _, _, *name in (line.split(maxsplit=5) for line in maps):
            path = b"".join(name)
            is_device = path.startswith(b"/dev/") and not path.startswith(
                (b"/dev/shm", b"/dev/zero")
            )
            if access == b"rw-s" and path.startswith(b"/") and not is_device:
                start, end = (int(each, 16) for each in span.split(b"-"))
                found.append((end - start, start))
    return found
