"""The calls of Windows that the standard library lacks. Import this only there."""

import ctypes
import os
import sys
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402

_SHARE_ALL = 0x7  # Others may read, write and delete the file.
_OPEN_ALWAYS = 4
_KEEP_IN_MEMORY = 0x100  # This is FILE_ATTRIBUTE_TEMPORARY.
_DELETE_ON_CLOSE = 0x0400_0000
_READ_ATTRIBUTES = 0x80
_END_OF_FILE = 38
_LOCK_VIOLATION = 33
_EXCLUSIVE_AT_ONCE = 0x3
# A lock also bars reading, so it lies on a byte that no file has.
_LOCKED_BYTE = 1 << 62
_TICKS_BEFORE_1970 = 116_444_736_000_000_000
_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE = 0x2000
_CHILDREN_BREAK_AWAY = 0x1000

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = _kernel.CreateJobObjectW.restype = wintypes.HANDLE


class _Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", ctypes.c_size_t * 2),
        ("offset", ctypes.c_uint64),
        ("event", wintypes.HANDLE),
    )


class _FileTimes(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("created", "accessed", "modified", "changed")),
        ("attributes", wintypes.DWORD),
    )


class _MemoryStatus(ctypes.Structure):
    _fields_ = (
        ("length", wintypes.DWORD),
        ("load", wintypes.DWORD),
        ("total", ctypes.c_uint64),
        ("free", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 5),
    )


class _JobLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("others", ctypes.c_size_t * 15),
    )


def _require(result: Any) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _create_file(path: str, access: int, disposition: int, attributes: int = 0) -> int:
    access_mask = wintypes.DWORD(access)
    handle: int = _kernel.CreateFileW(
        path, access_mask, _SHARE_ALL, None, disposition, attributes, None
    )
    if handle == wintypes.HANDLE(-1).value:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), path, code)
    return handle


def open_shared(path: str, flags: int) -> int:
    """Do as `os.open`, but let others delete the file while it is open, as other systems do."""
    access = _winapi.GENERIC_READ | (_winapi.GENERIC_WRITE if flags & os.O_RDWR else 0)
    disposition = _OPEN_ALWAYS if flags & os.O_CREAT else _winapi.OPEN_EXISTING
    attributes = _DELETE_ON_CLOSE | _KEEP_IN_MEMORY if flags & os.O_TEMPORARY else 0
    handle = _create_file(path, access, disposition, attributes)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def pread(descriptor: int, size: int, at: int) -> bytes:
    """Unlike `os.pread`, this and `pwrite` also move the file's position."""
    buffer = ctypes.create_string_buffer(size)
    done = wintypes.DWORD()
    place = _Overlapped(offset=at)
    has_read = _kernel.ReadFile(
        _handle(descriptor), buffer, size, ctypes.byref(done), ctypes.byref(place)
    )
    _require(has_read or ctypes.get_last_error() == _END_OF_FILE)
    return ctypes.string_at(buffer, done.value)


def pwrite(descriptor: int, data: bytes | memoryview, at: int) -> int:
    piece = bytes(data[: 1 << 30])
    done = wintypes.DWORD()
    place = _Overlapped(offset=at)
    _require(
        _kernel.WriteFile(
            _handle(descriptor), piece, len(piece), ctypes.byref(done), ctypes.byref(place)
        )
    )
    return done.value


def try_lock(descriptor: int) -> bool:
    place = _Overlapped(offset=_LOCKED_BYTE)
    has_lock = _kernel.LockFileEx(
        _handle(descriptor), _EXCLUSIVE_AT_ONCE, 0, 1, 0, ctypes.byref(place)
    )
    _require(has_lock or ctypes.get_last_error() == _LOCK_VIOLATION)
    return bool(has_lock)


def unlock(descriptor: int) -> None:
    place = _Overlapped(offset=_LOCKED_BYTE)
    _require(_kernel.UnlockFileEx(_handle(descriptor), 0, 1, 0, ctypes.byref(place)))


def time_of_change(file: str | bytes | os.PathLike[str] | int) -> int:
    """Return what other systems give as `st_ctime_ns`, which here is the time of creation."""
    if isinstance(file, int):
        return _time_of_change(_handle(file))
    handle = _create_file(os.fsdecode(file), _READ_ATTRIBUTES, _winapi.OPEN_EXISTING)
    try:
        return _time_of_change(wintypes.HANDLE(handle))
    finally:
        _winapi.CloseHandle(handle)


def _time_of_change(handle: wintypes.HANDLE) -> int:
    times = _FileTimes()
    size = ctypes.sizeof(times)
    _require(_kernel.GetFileInformationByHandleEx(handle, 0, ctypes.byref(times), size))
    ticks: int = times.changed or times.modified  # FAT keeps no time of change.
    return (ticks - _TICKS_BEFORE_1970) * 100


def memory_status() -> _MemoryStatus:
    """It has the machine's `total` and `free` bytes."""
    status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
    _require(_kernel.GlobalMemoryStatusEx(ctypes.byref(status)))
    return status


def end_with_this_process(pid: int) -> None:
    """Have the system kill a child when this process ends, and leave the child's own children."""
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))  # It is never closed.
    _require(job.value)
    limits = _JobLimits(flags=_KILL_ON_CLOSE | _CHILDREN_BREAK_AWAY)
    size = ctypes.sizeof(limits)
    _require(_kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), size))
    child = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    try:
        _require(_kernel.AssignProcessToJobObject(job, wintypes.HANDLE(child)))
    finally:
        _winapi.CloseHandle(child)
