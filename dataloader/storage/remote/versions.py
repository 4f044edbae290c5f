"""What a filesystem tells of a file that changes whenever the file does."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from dataloader.storage.spans import StoredFile

# Filesystems tell a file's version under these names. The first that is there is used.
_TAGS = ("ETag", "etag", "generation", "blob_id")
_TIMES = ("Last-Modified", "mtime", "created", "modify", "last_modified", "modificationTime")
_TICK = 2.0  # Servers tell whole seconds, so a second change within this time might not show.


def version_in(about: Mapping[str, Any]) -> str:
    """Sidecars and caches rely on this text. It is empty if the server tells no version."""
    return next((str(about[key]) for key in _TAGS + _TIMES if about.get(key)), "")


def is_same(file: StoredFile, about: Mapping[str, Any]) -> bool:
    """A file's version ends with its origin. Without a version, only the size can differ."""
    told = {_bare(str(about[key])) for key in _TAGS + _TIMES if about.get(key)}
    has_version = not told or _bare(file.version.rpartition(" ")[0]) in told
    return has_version and about.get("size") in (None, file.size)


def _bare(version: str) -> str:
    """A listing may leave out the quotes that an ETag has in a header."""
    return version.removeprefix("W/").strip('"')


def stamp_in(about: Mapping[str, Any]) -> str:
    """Return the size and the version, or nothing if they might stay through a change."""
    version = version_in(about)
    if not version or (not any(map(about.get, _TAGS)) and _is_recent(version)):
        return ""
    return f"{about.get('size')} {version}"


def _is_recent(when: str) -> bool:
    for parse in (parsedate_to_datetime, datetime.fromisoformat, _ftp_time):
        with suppress(ValueError):
            return abs(time.time() - parse(when).timestamp()) < _TICK
    return False


def _ftp_time(when: str) -> datetime:
    return datetime.strptime(f"{when[:14]}+0000", "%Y%m%d%H%M%S%z")
