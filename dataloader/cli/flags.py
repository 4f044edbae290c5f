"""Saying an error in the command's terms, with a flag in place of each option that it names."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from dataloader.core.errors import escaped
from dataloader.core.messages import Message, Option

_SAFE_IN_SHELL = re.compile(r"[\w@%+=:,./-]+")


def with_flags(error: BaseException) -> str:
    return Message(error).spelled(_as_flag)


def _as_flag(option: Option) -> str:
    if option.name not in FLAGS:
        return str(option)
    return escaped(FLAGS[option.name](option.value))


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _with_value(flag: str, value: Any) -> str:
    if value is ...:
        return flag
    text = str(value)
    word = text if _SAFE_IN_SHELL.fullmatch(text) else _quoted(text)
    return f"{flag} {word}"


def _label(value: Any) -> str:
    if value is None or value is False:
        return "--label none"
    if not isinstance(value, list):
        return _with_value("--label", value)
    columns = (_quoted(each) if isinstance(each, str) else each for each in value)
    return " ".join(f"--label {column}" for column in columns)


def _exif(value: Any) -> str:
    return "--no-exif" if value is False else _with_value("--exif", value)


def _mask_values(values: list[int]) -> str:
    return _with_value("--mask-values", ",".join(map(str, values)))


def _storage_options(by_protocol: dict[str, Any]) -> str:
    (protocol,) = by_protocol
    return _with_value("--storage-option", protocol + "={...}")


# Each function takes the value that is advised.
FLAGS: dict[str, Callable[[Any], str]] = {
    "classes": partial(_with_value, "--classes"),
    "encoding": partial(_with_value, "--encoding"),
    "exif": _exif,
    "header": lambda _: "--header or --no-header",
    "image": partial(_with_value, "--image"),
    "label": _label,
    "mask_values": _mask_values,
    "missing": partial(_with_value, "--missing"),
    "mode": lambda _: "--keep-mode to check",  # The other commands need 8-bit pixels.
    "root": partial(_with_value, "--root"),
    "storage_options": _storage_options,
}
