"""What the errors of the filesystems mean. Each library has its own way to tell a status."""

import ftplib
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from dataloader.storage.urls import is_http


class ServerRefusal(OSError):
    """Asking again would not help."""


_LASTING = (
    ServerRefusal,
    FileNotFoundError,
    PermissionError,
    IsADirectoryError,
    TypeError,
    ValueError,
)
_LASTING_NAMES = ("Credential", "Certificate", "ProfileNotFound", "ParamValidation", "OfflineMode")
_WINDOW = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")  # No request is left for `t` seconds.


def first_cause(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports any fault of a lookup as a missing file."""
    hides_another = isinstance(error, FileNotFoundError) and is_http(str(error))
    return error.__cause__ or error if hides_another else error


def status_of(error: BaseException) -> int | None:
    if type(error) is OSError and str(error).startswith("Forbidden: "):  # This is gcsfs's.
        return 403
    for each in _with_cause(error):
        reply = getattr(each, "response", None)
        if isinstance(reply, dict):
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        elif type(each).__module__.startswith("gcsfs"):
            status = getattr(each, "code", None)
        else:
            status = getattr(each, "status", None) or getattr(reply, "status_code", None)
        if isinstance(status, int):
            return status
    return None


def is_denied(error: BaseException) -> bool:
    if isinstance(error, ftplib.error_perm):
        return str(error).startswith("530")
    is_ssh_login = type(error).__name__ in ("AuthenticationException", "BadAuthenticationType")
    return is_ssh_login or isinstance(error, PermissionError) or status_of(error) in (401, 403)


def is_lasting(error: BaseException) -> bool:
    status = status_of(error)
    if status is not None:
        return 400 <= status < 500 and status not in (408, 429)
    if isinstance(error, (*_LASTING, ftplib.error_perm)) or is_denied(error):
        return True
    return any(name in type(error).__name__ for name in _LASTING_NAMES)


def has_stale_token(error: BaseException) -> bool:
    """Google says this of a token that has expired on its way. The next request has a new one."""
    return status_of(error) == 401 and "Invalid Credentials" in str(error)


def asked_pause(error: BaseException) -> float | None:
    """Return the seconds for which the server has asked to be left alone."""
    if status_of(error) not in (429, 503):
        return None
    headers = {name.lower(): str(value) for name, value in _headers_of(error).items()}
    window = _WINDOW.search(headers.get("ratelimit", ""))
    if window:
        return float(window[1])
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        return float(after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0.0)
    return None


def _headers_of(error: BaseException) -> Mapping[str, Any]:
    for each in _with_cause(error):
        reply = getattr(each, "response", each)
        if isinstance(reply, dict):
            headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(reply, "headers", None)
        if isinstance(headers, Mapping):
            return headers
    return {}


def _with_cause(error: BaseException) -> Iterator[BaseException]:
    yield error
    if error.__cause__ is not None:
        yield error.__cause__
