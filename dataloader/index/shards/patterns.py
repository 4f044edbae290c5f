"""The ways to name a set of shards."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from dataloader.core.errors import escaped
from dataloader.index.read import PathLike
from dataloader.index.shards import braces
from dataloader.index.shards.splits import require_one_split
from dataloader.storage.spans import Storage, StoredFile
from dataloader.storage.urls import as_address, is_glob, is_url, shown, split_query

_CHAINED = re.compile(r"(\w+::)+\w+://")  # fsspec's "simplecache::s3://" is no list.
_NEXT_ADDRESS = re.compile(r"::(?=/|[A-Za-z][\w+.-]+://)")


def shard_patterns(shards: PathLike | Iterable[PathLike]) -> list[str]:
    """Return absolute paths, URLs and globs. A folder stands for the shards in it."""
    patterns = []
    for each in (part for text in _listed(shards) for part in _between_colons(text)):
        given = as_address(each) if is_url(each) else os.path.expanduser(each)
        for name in [given] if os.path.exists(given) else expand_braces(given):
            if os.path.isdir(name):
                patterns += _shards_in(os.path.abspath(name))
            else:
                patterns.append(_absolute(name))
    return patterns


def find_shards(storage: Storage, patterns: list[str]) -> list[StoredFile]:
    files = []
    for are_globs, some in groupby(patterns, is_glob):
        if not are_globs:
            files += storage.find(list(some))
            continue
        for pattern in some:
            matches = storage.find([pattern])
            require_one_split(shown(pattern), [file.name for file in matches])
            files += matches
    return files


def _between_colons(text: str) -> list[str]:
    """WebDataset joins patterns with "::". In a URL, a host or a secret may have those too."""
    if os.path.exists(text) or _CHAINED.match(text):
        return [text]
    parts: list[str] = []
    for part in _NEXT_ADDRESS.split(text):
        parts += [part] if is_url(part) else part.split("::")
    return parts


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
    found = sorted(name for name in names if name[0] != ".")
    if not found:
        raise FileNotFoundError(escaped(f"the folder {folder} has no .tar or .parquet file"))
    paths = [os.path.join(folder, name) for name in found]
    require_one_split(folder, paths)
    return paths


def expand_braces(pattern: str) -> list[str]:
    start, query = split_query(pattern)
    try:
        return [name + query for name in braces.expand(start)]
    except ValueError as error:
        raise ValueError(escaped(f"{shown(pattern)} {error}")) from None
