"""Addresses as users type them, and as they may be shown."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from dataloader._imports import require

_URL = re.compile(r"([A-Za-z][\w+.-]+(?:::[\w+.-]+)*)://([^/?]*)")
_LOGIN = re.compile(r"(?i:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s]*:[^/\s]*@")
_QUERY = re.compile(r"\?[^\s'\"=]*=[^\s'\"]*")
# S3, Google, CloudFront and Azure sign with these.
_SIGNING_FIELD = re.compile(
    r"x-amz-|x-goog-|(signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id|token"
    r"|sig|s[eiprstv]|spr|srt|sk\w+)=",
    re.IGNORECASE,
)
_AWS_SETTINGS = ("ENDPOINT_URL", "ENDPOINT_URL_S3", "PROFILE")
_HARMLESS_OPTIONS = re.compile("endpoint|region|profile|account_name|project|style|version|mode")


def is_url(address: str) -> bool:
    return _URL.match(address) is not None


def is_http(address: str) -> bool:
    return address[:8].lower().startswith(("http://", "https://"))


def server_of(address: str) -> tuple[str, str]:
    """Return the protocol and the host or bucket."""
    found = _URL.match(address)
    return (found[1].lower(), found[2]) if found else ("file", "")


def as_address(given: str | bytes | os.PathLike[str]) -> str:
    """Return a URL as it is, and anything else as an absolute path."""
    address = os.fsdecode(given)
    if address.startswith("file://"):
        address = unquote(address.removeprefix("file://"))
    return address if is_url(address) else os.path.abspath(address)


def split_query(address: str) -> tuple[str, str]:
    """Cut off a URL's query, with its question mark. In a glob, such a mark is no query."""
    start, mark, rest = address.partition("?")
    has_query = is_http(address) or (is_url(address) and "=" in rest)
    return (start, mark + rest) if has_query else (address, "")


@functools.lru_cache(1 << 14)
def shown(address: str) -> str:
    """Leave out the login and the query, where a presigned URL has its secret."""
    return _LOGIN.sub("", split_query(address)[0]) if is_url(address) else address


def origin(address: str, options: Mapping[str, Any]) -> str:
    """Hash what tells files apart that are shown alike. A signature, which is renewed, does not."""
    fields = split_query(address)[1][1:].split("&")
    parts = [field for field in fields if field and not _SIGNING_FIELD.match(field)]
    if not is_http(address):
        own = options_for(address, options)
        own = {**(own.get("client_kwargs") or {}), **own}
        parts += [str(own.get(name)) for name in ("endpoint_url", "account_name", "profile")]
        parts += [os.environ.get(f"AWS_{name}", "") for name in _AWS_SETTINGS]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def options_for(address: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """As in fsspec's chained URLs, options may be listed under their protocols."""
    if not is_by_protocol(options):
        return options
    own: Mapping[str, Any] = options.get(server_of(address)[0], {})
    return own


def is_by_protocol(options: Mapping[str, Any]) -> bool:
    protocols = require("fsspec", "remote", "A URL").available_protocols()
    return all(key in protocols and isinstance(own, Mapping) for key, own in options.items())


def without_secrets(text: str, address: str, options: Mapping[str, Any]) -> str:
    """Clean another library's message about this address."""
    login = server_of(address)[1].rpartition("@")[0] if _LOGIN.search(address) else ""
    secrets = [split_query(address)[1], *login.split(":"), *_values_in(options)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "" if secret[0] == "?" else "***")
    return _QUERY.sub("", without_logins(text))  # Some messages have only a URL's path.


def without_logins(text: str) -> str:
    """Leave out the login and the query of each URL in a text."""
    return _QUERY.sub("", _LOGIN.sub("", text)) if "://" in text else text


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *value.split()[1:])  # A header has a word such as "Bearer" first.
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from () if _HARMLESS_OPTIONS.search(str(key)) else _values_in(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _values_in(each)


def is_glob(address: str) -> bool:
    return re.search(r"[*?\[]", _URL.sub("", split_query(address)[0], 1)) is not None


def readings_of(pattern: str) -> list[str]:
    """A bracket may belong to a name. So try all of them as such, then the folders', then none."""
    path = _URL.sub("", pattern, 1)
    server = pattern.removesuffix(path)
    folder, slash, base = path.rpartition("/")
    paths = [path.replace("[", "[[]"), folder.replace("[", "[[]") + slash + base, path]
    return [server + each for each in dict.fromkeys(paths)]
