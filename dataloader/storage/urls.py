"""Addresses as users type them, and as they may be shown."""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from dataloader.core.imports import require

_URL = re.compile(r"([A-Za-z][\w+.-]+(?:::[\w+.-]+)*)://([^/?]*)")
# A port does not begin a password, and nor does the rest of an ARN.
_LOGIN = re.compile(r"(?!arn:|\[)[^/:@]*:(?!\d+(?:[/?]|$))[^@]*@(?:[^/?]*@)*|[^/?]*@", re.DOTALL)
# After a glob's question mark come a few characters, or an extension or another wildcard.
_REST_OF_GLOB = re.compile(r".{0,3}|.*(\.\w{1,7}|[*?\]}])", re.DOTALL)
_LOGIN_IN_TEXT = re.compile(r"(?<=://)([^/\s]*|[^/\s:]*:(?!\d+[/\s?]|aws)((?!://)[^@\n])*)@")
_QUERY_IN_TEXT = re.compile(r"(://[^\s?]*)\?\S*[^\s'\",)]")  # A last quote is the text's own.
# S3, Google, CloudFront and Azure sign with these.
_SIGNING_FIELD = re.compile(
    r"x-amz-|x-goog-|(signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id|token"
    r"|sig|s[eiprstv]|spr|srt|sk\w+)=",
    re.IGNORECASE,
)
_AWS_SETTINGS = ("ENDPOINT_URL", "ENDPOINT_URL_S3", "PROFILE")


def is_url(address: str) -> bool:
    return _URL.match(address) is not None


def with_slashes(path: str) -> str:
    """Windows takes both separators, and a URL or an archive only the slash."""
    return path if os.sep == "/" else path.replace(os.sep, "/")


def joined(root: str, path: str) -> str:
    """Do as `os.path.join`, but on Windows with one kind of separator throughout."""
    whole = os.path.join(root, path)
    if os.sep == "/":
        return whole
    return with_slashes(whole) if is_url(whole) else whole.replace("/", os.sep)


def is_http(address: str) -> bool:
    return address[:8].lower().startswith(("http://", "https://"))


def server_of(address: str) -> tuple[str, str]:
    """Return the protocol and the host or bucket."""
    found = _URL.match(address)
    return (found[1].lower(), found[2]) if found else ("file", "")


def as_address(given: str | bytes | os.PathLike[str]) -> str:
    """Return a URL, with nothing in its login that would end it, or else an absolute path."""
    address = os.fsdecode(given)
    if address.startswith("file://"):
        address = unquote(address.removeprefix("file://"))
        if os.path.splitdrive(address[1:])[0]:  # Windows has URLs such as file:///C:/data.
            address = address.removeprefix("/")
    if not is_url(address):
        return os.path.abspath(address)
    login = login_of(address)
    if ":" not in login and not is_http(address):  # Azure has its container in this place.
        return address
    return address.replace(f"://{login}", f"://{quote(login, safe='%:')}", 1)


def login_of(address: str) -> str:
    """A password may be typed as it is, with a slash or a question mark in it."""
    found = _LOGIN.match(address.partition("://")[2]) if is_url(address) else None
    return found[0][:-1] if found else ""


def split_query(address: str) -> tuple[str, str]:
    """Cut off a URL's query, with its question mark. In a glob, such a mark is no query."""
    if "?" not in address or not is_url(address):
        return address, ""
    mark = address.find("?", address.index("://") + 3 + len(login_of(address)))
    rest = address[mark + 1 :]
    has_query = is_http(address) or "=" in rest or not _REST_OF_GLOB.fullmatch(rest)
    return (address[:mark], address[mark:]) if mark >= 0 and has_query else (address, "")


@functools.lru_cache(1 << 14)
def shown(address: str) -> str:
    """Leave out the login and the query, where a presigned URL has its secret."""
    start = split_query(address)[0]
    login = login_of(address)
    is_secret = ":" in login or (login and is_http(address))
    return start.replace(f"://{login}@", "://", 1) if is_secret else start


def selecting_fields(address: str) -> list[str]:
    """List the fields of the query that may choose a file. A signature does not."""
    fields = split_query(address)[1][1:].split("&")
    return [field for field in fields if field and not _SIGNING_FIELD.match(field)]


def origin(address: str, options: Mapping[str, Any]) -> str:
    """Hash what tells files apart that are shown alike. A signature, which is renewed, does not."""
    parts = selecting_fields(address)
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


def without_logins(text: str) -> str:
    """Leave out the login and the query of each URL in a text."""
    return _QUERY_IN_TEXT.sub(r"\1", _LOGIN_IN_TEXT.sub("", text))


def is_glob(address: str) -> bool:
    return re.search(r"[*?\[]", _URL.sub("", split_query(address)[0], 1)) is not None


def readings_of(pattern: str) -> list[str]:
    """A bracket may belong to a name. So try all of them as such, then the folders', then none."""
    path = _URL.sub("", pattern, 1)
    server = pattern.removesuffix(path)
    start = with_slashes(path).rfind("/") + 1
    paths = [path.replace("[", "[[]"), path[:start].replace("[", "[[]") + path[start:], path]
    return [server + each for each in dict.fromkeys(paths)]
