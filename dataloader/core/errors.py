"""The library's exceptions."""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from dataloader.core.imports import is_library_module
from dataloader.core.messages import Message, Option, set_message

# A terminal obeys these, or shows the text around them in another order.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")
# Programs match on these words of torch's errors.
_TORCHS_RULES = {
    "shape": "stack expects each tensor to be equal size",
    "length": "each element in list of batch should be of equal size",
}


class DataLoaderError(RuntimeError):
    """The base of the errors that loading raises. A dataset's own errors keep their type.

    Attributes:
        option: The name of the first option that the message advises, such as "label". It is None
            if the message advises none. `IndexFileError` and `ImageError` set it.
    """

    option: str | None = None


class WorkerTimeoutError(TimeoutError, DataLoaderError):
    """A batch did not arrive within the loader's `timeout`."""


class WorkerDiedError(DataLoaderError):
    """A worker process ended by itself.

    Args:
        message: The text, which names the samples that the worker was loading.
        exitcode: The process's exit code, kept as an attribute. A negative one is a signal.
    """

    def __init__(self, message: str, *, exitcode: int | None = None) -> None:
        super().__init__(message)
        self.exitcode = exitcode


class IndexFileError(ValueError, DataLoaderError):
    """An index file cannot be read. The last two arguments are kept as attributes.

    Args:
        message: The text, which says what is wrong and which option would settle it.
        index_file: The file's path.
        line: The line, counted from 1, or None if the whole file is at fault.

    Attributes:
        option: The name of the first option that would settle it, such as "label", or None.
    """

    def __init__(
        self, message: str | Message, *, index_file: str = "", line: int | None = None
    ) -> None:
        super().__init__()
        set_message(self, _escaped_message(Message(message)))
        self.index_file = index_file
        self.line = line


class ImageError(OSError, DataLoaderError):
    """A listed image cannot be loaded. The last three arguments are kept as attributes.

    Args:
        message: The text, which gives the cause.
        index_file: The index file that lists the image, or the shard that holds it.
        line: The line of the index file, or the sample's number in the shard.
        path: The image's path, or its member's name in the shard.

    Attributes:
        option: The name of the first option that would settle it, such as "root", or None.
    """

    def __init__(
        self, message: str | Message, *, index_file: str = "", line: int = 0, path: str = ""
    ) -> None:
        super().__init__()
        set_message(self, _escaped_message(Message(message)))
        self.index_file = index_file
        self.line = line
        self.path = path


class BatchTooLargeError(DataLoaderError, MemoryError):
    """No sample is at fault, so `on_error` does not apply."""


class UnevenBatchError(DataLoaderError):
    """The samples at position 0 and at `position` of a batch do not stack."""

    position = 0


def require_same(what: str, found: Sequence[Any], field: str) -> None:
    for position, value in enumerate(found):
        if value != found[0]:
            can_pad = what in ("shape", "length")
            cure = "pad with collate_fn=pad_collate" if can_pad else "pass a collate_fn"
            rule = f", but {_TORCHS_RULES[what]}" if what in _TORCHS_RULES else ""
            error = UnevenBatchError(
                f"cannot collate {field}: its {what} is {found[0]} at position 0 of the batch "
                f"and {value} at position {position}{rule}. Make them equal, or {cure}."
            )
            error.position = position
            try:
                raise error from None
            finally:
                del error  # Otherwise this frame and the traceback would keep each other alive.


def escaped(text: str) -> str:
    """Write the control characters in a user's path or label as Python would in a string."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def _escaped_message(message: Message) -> Message:
    parts: list[str | Option] = []
    for part in message.parts:
        text = escaped(str(part))
        if text == str(part):
            parts.append(part)
        elif isinstance(part, Option):
            parts.append(part._replace(wording=text))
        else:
            parts.append(text)
    return Message(*parts)


def add_note(error: BaseException, note: str) -> None:
    """Do as `error.add_note`, which Python 3.10 lacks, but never add the same note twice."""
    notes = vars(error).setdefault("__notes__", [])
    note = escaped(note)
    if note not in notes:
        notes.append(note)


def warn(message: str) -> None:
    """Attribute the warning to the nearest calling line outside this package."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and is_library_module(frame.f_globals.get("__name__")):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)
