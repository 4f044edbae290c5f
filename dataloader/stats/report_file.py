"""The JSON file of `dataloader run --report`, to which each process adds its loaders."""

import json
import os
import stat
from collections.abc import Sequence
from typing import Any

from dataloader.storage.locks import locked

VERSION = 1

_NAME = "dataloader_report"
_START = json.dumps({_NAME: 0}, indent=2).partition(":")[0].encode()
_PATIENCE = 10.0
_WITHOUT_WAITING = getattr(os, "O_NONBLOCK", 0)  # Opening a device may wait, except on Windows.


def begin(path: str) -> None:
    """Write an empty report. Any other file stays: if the name was left out, it is the script."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | _WITHOUT_WAITING, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"--report needs a regular file, and {path} is none")
    with open(descriptor, "r+b") as file, locked(descriptor, _PATIENCE):
        if file.read(len(_START)) not in (b"", _START):
            raise ValueError(f"--report would overwrite {path}, which is not an earlier report")
        _write(file, [])


def add(path: str, loaders: Sequence[dict[str, Any]]) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    with open(descriptor, "r+b") as file, locked(descriptor, _PATIENCE):
        content = file.read()
        earlier = json.loads(content)["loaders"] if content else []
        _write(file, sorted([*earlier, *loaders], key=lambda each: each["rank"]))


def _write(file: Any, loaders: Sequence[dict[str, Any]]) -> None:
    file.seek(0)
    file.write(json.dumps({_NAME: VERSION, "loaders": loaders}, indent=2).encode() + b"\n")
    file.truncate()
    file.flush()
