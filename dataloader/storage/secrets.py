"""Which parts of an address and of `storage_options` are secret, and keeping them out of texts."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from dataloader.core.credentials import Secret
from dataloader.storage.urls import login_of, shown, split_query, without_logins

LOST = (
    "The dataset comes from a pickle, which holds no credentials. Make it again from its URLs and "
    "storage_options"
)

# Any text under another name may be a credential, since each filesystem has its own names.
_HARMLESS = re.compile(
    r"endpoint(_url)?|region(_name)?|profile|account_name|project|addressing_style|mode|host|port"
    r"|signature_version|\w*(timeout|size|attempts|retries|connections|concurrency)"
)
_WAYS_TO_LOG_IN = ("anon", "cache", "cloud", "google_default")  # gcsfs takes these as its token.
_SHORTEST = 4  # To hide a shorter value would garble the message.
_QUERY = re.compile(r"\?\S*[^\s'\",)]")


@functools.cache
def secret_address(address: str) -> Secret[str]:
    return Secret(address, shown(address))


def harmless(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what says where the files lie, so that credentials from the environment go there."""
    kept: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, Mapping):
            kept[key] = harmless(value)
        elif value is None or isinstance(value, bool):
            kept[key] = value
        elif isinstance(value, str | int | float) and _is_harmless(key, value):
            kept[key] = shown(value) if isinstance(value, str) else value
    return kept


def _is_harmless(key: Any, value: Any) -> bool:
    return bool(_HARMLESS.fullmatch(str(key))) or (key == "token" and value in _WAYS_TO_LOG_IN)


def without_secrets(text: str, address: str, options: Mapping[str, Any]) -> str:
    """Clean another library's message about this address."""
    secrets = {*_secrets_in(address), *_values_in(options)}
    spellings = {each for secret in secrets for each in _spellings(secret)}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "" if secret[0] == "?" else "***")
    return _QUERY.sub("", without_logins(text))  # Some messages have only a URL's path.


def _secrets_in(address: str) -> Iterator[str]:
    yield (query := split_query(address)[1])
    yield from (field.split("=", 1)[-1] for field in query[1:].split("&"))
    yield from login_of(address).split(":", 1)


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, str):
        yield from (value, *value.split()[1:])  # A header has a word such as "Bearer" first.
    elif isinstance(value, Mapping):
        for key, each in value.items():
            if isinstance(each, str) and _is_harmless(key, each):
                yield from _secrets_in(each)
            else:
                yield from _values_in(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _values_in(each)


def _spellings(secret: str) -> Iterator[str]:
    """A message may have a value as a URL, Python or JSON writes it."""
    for plain in (secret, unquote(secret)):
        yield from (plain, repr(plain)[1:-1], plain.replace("'", "\\'"), json.dumps(plain)[1:-1])
        for safe in ("", "/"):
            yield from (encode(plain, safe, errors="replace") for encode in (quote, quote_plus))
