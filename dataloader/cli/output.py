"""Writing files so that a failure leaves the old ones whole, and no input is overwritten."""

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dataloader.index.notes import with_notes


def refuse_to_overwrite(output: str, inputs: Iterable[str | None]) -> None:
    """Links to an input count too."""
    folder = os.path.dirname(os.path.abspath(output))
    if not os.path.isdir(folder):
        raise ValueError(f"cannot write {output}: there is no folder {folder}")
    if os.path.exists(output):
        target = os.stat(output)
        if any(path and _is_at(path, target) for path in inputs):
            raise ValueError(f"{output} is an input: choose another name")


def _is_at(path: str, target: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), target)
    except (OSError, ValueError):
        return False


@contextmanager
def replacing(file: str) -> Iterator[str]:
    """Give a temporary name to write to, which takes the file's place if the block succeeds."""
    is_stream = os.path.abspath(file).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if is_stream or (os.path.exists(file) and not os.path.isfile(file)):
        yield file
        return
    target = os.path.realpath(file)
    # Pillow takes the format from the extension.
    name = f".dataloader-{secrets.token_hex(6)}{os.path.splitext(file)[1]}"
    temporary = os.path.join(os.path.dirname(target), name)
    try:
        yield temporary
        sync(temporary)
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno and error.filename in (None, temporary):
            error.filename = file
        raise
    finally:
        with suppress(OSError):
            os.remove(temporary)


def sync(file: str) -> None:
    """Some file systems report a full disk only now."""
    if os.path.isfile(file):
        with open(file, "rb+") as written:
            os.fsync(written.fileno())


def listed(path: str, file: str) -> str:
    """Return the path as the index file `file` should list it."""
    return as_cell(Path(relative_path(path, os.path.realpath(os.path.dirname(file)))).as_posix())


def relative_path(path: str, start: str) -> str:
    """On Windows, only an absolute path leads to another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def as_cell(relative: str) -> str:
    # Other first characters may pass for a comment, a quote, a byte order mark or a formula.
    return relative if relative[0].isalnum() or relative[0] in "._" else f"./{relative}"


def as_table(rows: Iterable[list[Any]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def write_list(file: str, text: str, classes: Sequence[str] = ()) -> None:
    """`classes` are noted in the file, for it to be read with their numbers."""
    with open(file, "w", encoding="utf-8", errors="surrogateescape", newline="") as out:
        out.write(with_notes(text, classes))
