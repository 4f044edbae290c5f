"""A note as JSON. Unlike a pickle, that runs no code, whoever has written the cache."""

import functools
import json
from typing import Any

from dataloader.storage.cache.store import Record

_SCALARS = (type(None), bool, int, float, str)
_FROM_JSON: dict[str, Any] = {"tuple": tuple, "dict": dict, "bytes": bytes.fromhex}


def can_hold(value: Any) -> bool:
    if type(value) is dict:
        return all(map(can_hold, value.items()))
    if type(value) in (list, tuple):
        return all(map(can_hold, value))
    return type(value) in (*_SCALARS, bytes)


def note_as_bytes(note: Any) -> bytes:
    return json.dumps(_tagged(note), separators=(",", ":")).encode()


def read_note(record: Record | None) -> Any:
    """Return None if it is missing or damaged. The caller must not change the result."""
    text = record and record.read()
    return text and _parse(text)


@functools.lru_cache(1024)
def _parse(text: bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    if type(value) is dict:
        return {"dict": [list(map(_tagged, item)) for item in value.items()]}
    if type(value) is tuple:
        return {"tuple": list(map(_tagged, value))}
    if type(value) is bytes:
        return {"bytes": value.hex()}
    return list(map(_tagged, value)) if type(value) is list else value


def _untagged(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    return _FROM_JSON[kind](content)
