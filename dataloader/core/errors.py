"""The library's exceptions."""

import sys
import warnings


class DataLoaderError(RuntimeError):
    """Base of the errors that loading raises. A dataset's own errors keep their type."""


class WorkerTimeoutError(TimeoutError, DataLoaderError):
    """A batch did not arrive within the loader's `timeout`."""


class WorkerDiedError(DataLoaderError):
    """A worker process ended by itself. A negative `exitcode` is a signal's number."""

    def __init__(self, message: str, *, exitcode: int | None = None) -> None:
        super().__init__(message)
        self.exitcode = exitcode


class IndexFileError(ValueError, DataLoaderError):
    """An index file cannot be read. `line` counts from 1, and is None for the whole file."""

    def __init__(self, message: str, *, index_file: str = "", line: int | None = None) -> None:
        super().__init__(message)
        self.index_file = index_file
        self.line = line


class ImageError(OSError, DataLoaderError):
    """The image at `path`, listed on `line` of `index_file`, cannot be loaded."""

    def __init__(
        self, message: str, *, index_file: str = "", line: int = 0, path: str = ""
    ) -> None:
        super().__init__(message)
        self.index_file = index_file
        self.line = line
        self.path = path


def add_note(error: BaseException, note: str) -> None:
    """Like `error.add_note`, which Python 3.10 lacks. The same note is never added twice."""
    notes = vars(error).setdefault("__notes__", [])
    if note not in notes:
        notes.append(note)


def warn(message: str) -> None:
    """At the nearest line of the user's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dataloader."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
