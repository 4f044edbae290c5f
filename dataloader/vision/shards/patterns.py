"""The ways to name a set of shards."""

import glob
import os
import re
from collections.abc import Iterable
from typing import Any

from dataloader.vision.index import PathLike
from dataloader.vision.storage.urls import as_address, is_glob, is_url, shown, split_query

MOST_NAMES = 1_000_000  # Braces may stand for this many files.

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def shard_patterns(shards: PathLike | Iterable[PathLike]) -> list[str]:
    """Return absolute paths, URLs and globs. A folder stands for the shards in it."""
    patterns = []
    for each in _listed(shards):
        if os.path.isdir(given := os.path.expanduser(each)):
            patterns += _shards_in(os.path.abspath(given))
        else:
            patterns += map(_absolute, [given] if os.path.exists(given) else expand_braces(given))
    return patterns


def _listed(shards: Any) -> list[str]:
    if isinstance(shards, str | bytes | os.PathLike):
        return [os.fsdecode(shards)]
    if not isinstance(shards, Iterable):
        raise TypeError(f"shards must be a path, a URL or a list of them, not {shards!r}")
    names = list(map(os.fsdecode, shards))
    # Each process would find a set in another order.
    return sorted(names) if isinstance(shards, set | frozenset) else names


def _absolute(pattern: str) -> str:
    if is_url(pattern) or not is_glob(pattern) or os.path.exists(pattern):
        return as_address(pattern)
    return os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))


def _shards_in(folder: str) -> list[str]:
    names = (name for name in os.listdir(folder) if name.lower().endswith((".tar", ".parquet")))
    if not (found := sorted(name for name in names if name[0] != ".")):
        raise FileNotFoundError(f"the folder {folder} has no .tar or .parquet file")
    return [os.path.join(folder, name) for name in found]


def expand_braces(pattern: str) -> list[str]:
    """Do as a shell does with `{000..127}` and `{train,val}`."""
    names, done = [""], 0
    for found in _BRACES.finditer(split_query(pattern)[0]):
        first, last, listed = found.groups()
        count = abs(int(last) - int(first)) + 1 if listed is None else listed.count(",") + 1
        if len(names) * count > MOST_NAMES:
            raise ValueError(f"{shown(pattern)} stands for more than {MOST_NAMES:,} files")
        if listed is None:
            is_padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
            width, step = (
                is_padded * max(len(first), len(last)),
                -1 if int(last) < int(first) else 1,
            )
            parts = [str(n).zfill(width) for n in range(int(first), int(last) + step, step)]
        else:
            parts = listed.split(",")
        names = [name + pattern[done : found.start()] + part for name in names for part in parts]
        done = found.end()
    return [name + pattern[done:] for name in names]
