"""Giving a worker process its own offset in each file that it reads. Linux only.

A fork shares the offsets, so one worker's seek would move another's read. A log, though, needs
the shared offset, or the workers would write over each other's lines. A file that is open for both
reading and writing, and stands at its end, may be either. It stays shared until the worker first
seeks or reads in it, which a writer of a log never does.
"""

import functools
import gc
import io
import os
import stat
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError
from dataloader.workers.inherited.descriptors import Descriptor, open_descriptors

if sys.platform == "linux":
    import fcntl

_STANDARD_OUTPUTS = (1, 2)
_READING = ("read", "readall", "readinto")

# Finding a descriptor's file objects means looking at every object, so it is done once for each.
_file_objects: dict[tuple[int, ...], list["weakref.ref[io.FileIO]"]] = {}
# In a worker, these are the files that may still be logs, by their descriptors.
_undecided: dict[int, "OpenFile"] = {}


class OpenFile(NamedTuple):
    descriptor: Descriptor
    flags: int
    offset: int

    @property
    def may_be_log(self) -> bool:
        is_at_end = self.offset >= self.descriptor.about.st_size
        return is_at_end and self.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR

    @property
    def key(self) -> tuple[int, ...]:
        return self.descriptor.number, *self.descriptor.identity


def find_open_files() -> list[OpenFile]:
    """Call this just before a fork. Afterwards the parent could move an offset at any time."""
    regular = [each for each in open_descriptors() if stat.S_ISREG(each.about.st_mode)]
    outputs = {each.identity for each in regular if each.number in _STANDARD_OUTPUTS}
    found = []
    for each in regular:
        with suppress(OSError):  # Another thread has closed it, or it cannot seek.
            flags = fcntl.fcntl(each.number, fcntl.F_GETFL)
            access = flags & os.O_ACCMODE
            if access == os.O_RDONLY or (access == os.O_RDWR and each.identity not in outputs):
                found.append(OpenFile(each, flags, os.lseek(each.number, 0, os.SEEK_CUR)))
    _find_file_objects([file for file in found if file.may_be_log])
    return found


def reopen(files: list[OpenFile] | None) -> list[OpenFile]:
    """Put a new open file behind each descriptor, and return those that cannot be opened again.

    Without a list, this process was not forked.
    """
    if files is None:
        # It has imported the user's script. Closing any descriptor of a file would drop the
        # POSIX locks that this has taken there, whereas a fork inherits none.
        held = {each.identity for each in open_descriptors() if " POSIX " in each.locks()}
        files = [file for file in find_open_files() if file.descriptor.identity not in held]
    still_shared = []
    for file in files:
        if file.may_be_log:
            _reopen_on_first_read(file)
        # An empty file that is locked is there for its lock, which a new one would not have.
        elif file.descriptor.about.st_size or not file.descriptor.locks():
            try:
                _reopen(file)
            except OSError:
                still_shared.append(file)
    return still_shared


def find_shared_use(still_shared: list[OpenFile]) -> DataLoaderError | None:
    """After a batch, return an error if someone has read a file whose offset is still shared."""
    for file in still_shared:
        descriptor = file.descriptor
        # An inheritable one has come from whatever started the program, and others may read it.
        is_ours = descriptor.is_unchanged() and not os.get_inheritable(descriptor.number)
        if is_ours and os.lseek(descriptor.number, 0, os.SEEK_CUR) != file.offset:
            return DataLoaderError(
                f"the workers share one offset in {os.readlink(descriptor.link)!r}, which they "
                "cannot open again, and so may get each other's bytes. Make the file readable, "
                "or read it with os.pread"
            )
    return None


def _reopen(file: OpenFile) -> None:
    descriptor = file.descriptor
    if not descriptor.is_unchanged():  # It was closed just before the fork, or by a fork handler.
        return
    # The flags of a file without a name would ask for another such file.
    own = os.open(descriptor.link, file.flags & ~(os.O_NOFOLLOW | os.O_TMPFILE))
    try:
        os.lseek(own, file.offset, os.SEEK_SET)  # Python's buffered readers remember the offset.
        os.dup2(own, descriptor.number, os.get_inheritable(descriptor.number))
    finally:
        os.close(own)


def _find_file_objects(files: list[OpenFile]) -> None:
    global _file_objects
    known = _file_objects
    if all(file.key in known and all(ref() for ref in known[file.key]) for file in files):
        return
    raw = [each for each in gc.get_objects() if type(each) is io.FileIO]
    by_number: dict[int, list[weakref.ref[io.FileIO]]] = {}
    for each in raw:
        with suppress(ValueError):  # It is closed.
            by_number.setdefault(each.fileno(), []).append(weakref.ref(each))
    _file_objects = {file.key: by_number.get(file.descriptor.number, []) for file in files}


def _reopen_on_first_read(file: OpenFile) -> None:
    number = file.descriptor.number
    _undecided[number] = file
    for reference in _file_objects.get(file.key, ()):
        raw = reference()
        if raw is not None:
            # Buffered and text files call these by name, and so find the object's own first.
            vars(raw)["seek"] = functools.partial(_seek, raw.seek, number)
            for name in _READING:
                vars(raw)[name] = functools.partial(_read, getattr(raw, name), number)


def _decide(number: int) -> None:
    file = _undecided.pop(number, None)
    if file is not None:
        _reopen(file)


def _read(original: Callable[..., Any], number: int, *arguments: Any) -> Any:
    _decide(number)
    return original(*arguments)


def _seek(original: Callable[..., int], number: int, offset: int, whence: int = os.SEEK_SET) -> int:
    if offset or whence == os.SEEK_SET:  # The writer of a log may ask where it is, or for the end.
        _decide(number)
    return original(offset, whence)


def has_possible_logs() -> bool:
    return bool(_undecided)


def may_be_log(number: Any = None, /, *args: Any, **kwargs: Any) -> bool:
    return isinstance(number, int) and number in _undecided


def seek_apart(lseek: Callable[..., int], number: int, offset: int, whence: int, /) -> int:
    """Do as `lseek`, but in a file that this worker reads, with an offset of its own."""
    return _seek(functools.partial(lseek, number), number, offset, whence)
