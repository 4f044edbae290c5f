"""What Pillow's `load` does to an image besides giving it pixels, so that a hit can do the same.

A plugin may add to `info`, drop its parser and close the file. That is observed when a file is
decoded, and kept in its note. If it is more than a note can hold, the file is not cached.
"""

import copy
import functools
import sys
from enum import Enum
from typing import Any, NamedTuple

import PIL
from PIL import ExifTags, Image, ImageFile, features

from dataloader.core.stand_ins import find_patched, original_of
from dataloader.fusion.cached.notes import can_hold

_METHODS = ("_open", "load", "load_prepare", "load_read", "load_seek", "load_end")
# Other plugins with a `load` of their own run programs, or choose among several pictures.
_WITH_OWN_LOAD = ("AVIF", "JPEG2000", "TIFF", "WEBP")
_FIND_EACH_FRAME = ("GIF", "MPO")  # Other plugins go on to a frame from where `load` has stopped.
_CODECS = ("jpg", "libjpeg_turbo", "jpg_2000", "libtiff")
_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "I", "F", "I;16", "I;16B", "I;16L")
# `draft` changes the first four, which are in the key. The others do not affect the pixels.
_MAY_CHANGE = frozenset({"tile", "_size", "_mode", "decoderconfig", "_exif", "_exclusive_fp"})
# A hit makes these anew with Pillow's own code, or has no use for them.
_NOT_NOTED = frozenset({"_im", "palette", "tag_v2", "_exif"})
_OURS = "_lazy"  # The names of our own attributes begin with this.
_MISSING = object()


class Changes(NamedTuple):
    """This is the note of one of Pillow's files."""

    assigned: dict[str, Any]
    updated: dict[str, dict[Any, Any]]  # These attributes are dicts, and have got these entries.
    closes_file: bool


def state_when_opened(image: Image.Image) -> dict[str, Any]:
    return {**vars(image), "info": image.info.copy()}


def decoder_of(image: Any, opened: dict[str, Any]) -> str | None:
    """Describe how `load` would decode the image now, or return None to leave it to Pillow."""
    plugin = _plugin_of(image.__class__)
    if plugin is None or image.mode not in _MODES or not _is_as_opened(image, opened):
        return None
    if image.tell() or (image.format not in _FIND_EACH_FRAME and _is_animated(image)):
        return None
    if image.format == "TIFF" and _may_be_turned(image):
        return None
    settings = [plugin.settings[name] for name in plugin.names_of_settings]
    how = image.mode, image.size, list(map(tuple, image.tile)), image.decoderconfig, settings
    options = bool(ImageFile.LOAD_TRUNCATED_IMAGES), bool(image._exclusive_fp)
    return f"{plugin.title} {how!a} {options}"


def is_known(plugin: type) -> bool:
    return _plugin_of(plugin) is not None


def is_uncompressed(image: Any) -> bool:
    has_own_decoder = image.format in ("AVIF", "WEBP")
    return not has_own_decoder and all(tile[0] == "raw" for tile in image.tile)


def _may_be_turned(tiff: Any) -> bool:
    """Unlike other plugins, that for TIFF turns the picture upright as it loads."""
    tables = [tiff.tag_v2] if tiff._exif is None else [tiff.tag_v2, tiff._exif]
    is_in_tags = any(tags.get(ExifTags.Base.Orientation, 1) != 1 for tags in tables)
    return is_in_tags or "tiff:Orientation" in str(tiff.info.get("xmp"))


def _is_animated(image: Any) -> bool:
    return bool(getattr(image, "is_animated", False))


def _is_as_opened(image: Any, opened: dict[str, Any]) -> bool:
    state = vars(image)
    if state["_im"] is not None or state["fp"] is not opened["fp"]:
        return False
    if image.format == "MPO":  # It was opened as a JPEG file, and loads as one.
        return True
    changed = {name for name, value in state.items() if opened.get(name, _MISSING) is not value}
    others = [name for name in changed - _MAY_CHANGE if not name.startswith(_OURS)]
    return others == ["info"] and image.info == opened["info"]


class _Plugin(NamedTuple):
    title: str
    settings: dict[str, Any]  # These are the variables of its module.
    names_of_settings: list[str]


@functools.cache
def _plugin_of(kind: Any) -> _Plugin | None:
    if not kind.__module__.startswith("PIL.") or find_patched(kind, _METHODS, "PIL."):
        return None
    has_own_load = original_of(kind.load) is not original_of(ImageFile.ImageFile.load)
    if has_own_load and kind.format not in _WITH_OWN_LOAD:
        return None
    codecs = [kind.format.lower()] if kind.format in ("AVIF", "WEBP") else _CODECS
    versions = " ".join(str(features.version(codec)) for codec in codecs)
    settings = vars(sys.modules[kind.__module__])
    names = [
        name
        for name, value in settings.items()
        if name.isupper() and isinstance(value, int | str | Enum)
    ]
    return _Plugin(f"Pillow {PIL.__version__} {versions} {kind.__name__}", settings, sorted(names))


class Observation:
    """Make this just before an image is loaded, and ask for the changes afterwards."""

    def __init__(self, image: Any) -> None:
        self._file = image.fp
        self._size = image.size
        self._mode = image.mode
        self._values = _noted_attributes(image)
        if image.format == "PNG":
            self._values["_text"] = image.png.im_text
        self._contents = {name: _content_of(value) for name, value in self._values.items()}

    def changes(self, image: Any) -> Changes | None:
        values = _noted_attributes(image)
        is_alike = image.size == self._size and image.mode == self._mode
        if not is_alike or not values.keys() >= self._values.keys():
            return None
        assigned = {}
        updated = {}
        for name, value in values.items():
            before = self._contents.get(name, {})
            if value is not self._values.get(name, _MISSING):
                assigned[name] = value
            elif type(value) is dict and value.keys() >= before.keys():
                updated[name] = {k: v for k, v in value.items() if before.get(k, _MISSING) is not v}
            elif not _has_same_parts(_content_of(value), before):
                assigned[name] = value
        updated = {name: entries for name, entries in updated.items() if entries}
        if not can_hold([assigned, updated]):
            return None
        return Changes(assigned, updated, bool(getattr(self._file, "closed", False)))


def repeat(changes: Changes, image: Any) -> None:
    """Leave an image that has got its pixels as `load` would."""
    file = image.fp
    state = vars(image)
    if image.format == "PNG":
        image._text = image.png.im_text
    for name, entries in changes.updated.items():
        state[name].update(_own_copy(entries))
    if image.format == "TIFF":
        image.tile = []
        image.load_end()  # This reads the remaining tags, while the file is still open.
    state.update(_own_copy(changes.assigned))
    if changes.closes_file:
        file.close()


def _noted_attributes(image: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(image).items()
        if name not in _NOT_NOTED and not name.startswith(_OURS)
    }


def _content_of(value: Any) -> Any:
    """Take a shallow copy, which will show whether the value has been changed in place."""
    if type(value) is list:
        return dict(enumerate(value))
    if type(value) is dict:
        return value.copy()
    is_pillows = type(value).__module__.startswith("PIL.")
    return dict(getattr(value, "__dict__", {})) if is_pillows else {}


def _has_same_parts(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return now.keys() == before.keys() and all(now[key] is before[key] for key in now)


def _own_copy(entries: dict[Any, Any]) -> dict[Any, Any]:
    """Nearly all values are numbers, None or an empty list, and `deepcopy` is slow."""
    copied = entries.copy()
    for key, value in entries.items():
        if type(value) in (list, tuple, dict):
            copied[key] = copy.deepcopy(value) if value else type(value)()
    return copied
