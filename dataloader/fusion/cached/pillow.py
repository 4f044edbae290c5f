"""The cache behind Pillow, whatever the format. Pillow's plugin still parses each header.

An image that is opened during a batch is watched. At the call where Pillow would decode it, its
note is looked up. If there is one, the file is known to be sound, and the image becomes a lazy one
whose pixels are in the cache. If not, it is loaded as usual, and all errors are Pillow's own.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from PIL import Image, ImageFile

from dataloader.core.sizes import Size
from dataloader.core.steps import DECODE, timed_as
from dataloader.core.tally import Tally, image_counts
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.cached import loading
from dataloader.fusion.cached.access import (
    TINY_PIXELS,
    CacheAccess,
    key_of_part,
    make_key,
    this_thread,
)
from dataloader.fusion.cached.notes import read_note
from dataloader.fusion.cached.pixels import (
    KERNEL_MODES,
    WHOLE,
    CachedFile,
    CachedPixels,
    image_from,
    keep_bytes,
)
from dataloader.fusion.lazy import calls, files
from dataloader.fusion.lazy.image import (
    WATCH,
    LazyImage,
    become_lazy,
    become_plain,
    lazy_image,
    pillows_methods,
    settle,
)
from dataloader.fusion.lazy.pending import Pending, note_gain
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LAZY_CLASS, require_sound
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.orientation import turn_of
from dataloader.storage.cache.origins import Bytes, Origin, UncachedFile, origin_of_file
from dataloader.storage.cache.store import Record

_CONVERTIBLE = ("LA", "RGBA", "CMYK")  # Converting these to L or RGB cannot fail.
_READ_WHEN_OPENED = ("AVIF", "WEBP")
_DRAFTED = ("tile", "_size", "_mode", "decoderconfig")


class _Watch(NamedTuple):
    origin: Origin
    opened: dict[str, Any]


def open_watched(original: Callable[..., None], image: Any, /, *args: Any, **kwargs: Any) -> None:
    """This stands in for the constructor that all of Pillow's plugins have."""
    if not args or not hasattr(args[0], "read") or type(args[0]) is UncachedFile:
        original(image, *args, **kwargs)
        return
    origin = origin_of_file(args[0])
    original(image, *args, **kwargs)
    counts = image_counts()
    counts.opened += not files.is_plugged_in()
    if origin is None or not _is_worth_keeping(image):
        counts.looked_up += 1
        return
    if image.format in _READ_WHEN_OPENED and not origin.is_file:
        try:
            origin.content()
        except Exception:
            return
    vars(image)[WATCH] = _Watch(origin, loading.state_when_opened(image))
    become_lazy(image, _CachedImage)


def save(original: Callable[..., None], image: Any, /, *args: Any, **kwargs: Any) -> None:
    original(image, *args, **kwargs)
    file = args[0] if args else kwargs.get("fp")
    if this_thread.access is not None and isinstance(file, io.BytesIO) and not file.closed:
        this_thread.access.encoded_lengths.append(len(file.getvalue()))


def _is_worth_keeping(image: Any) -> bool:
    width, height = image.size
    if width * height <= TINY_PIXELS or not loading.is_known(type(image)):
        return False
    return vars(image)["_im"] is None and not loading.is_uncompressed(image)


class _CachedImage(LazyImage):
    """Only `grafting` calls these methods, on an image that keeps its plugin's class."""

    def convert(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Image.Image:
        """The kernel cannot read these modes, so what is cached is the converted image."""
        require_sound(self)
        is_usual = type(mode) is str and mode in KERNEL_MODES and not args and not kwargs
        is_convertible = self.mode in _CONVERTIBLE and "transparency" not in self.info
        root, file = _cached_file(self)
        if not (mode and is_usual and is_convertible and file and file.mode == self.mode):
            return LazyImage.convert(self, mode, *args, **kwargs)
        root.uses += 1  # So whoever draws on this image gets a copy.
        converted = Pending(CachedPixels(file, root.size, mode), root.size, mode, root.kernel)
        return lazy_image(self, converted, mode)

    def transpose(self, method: Any) -> Image.Image:
        turned = LazyImage.transpose(self, method)
        _, file = _cached_file(self)
        # Reading the tags might warn, but whoever turns a photo upright has read them.
        if file is not None and self._exif is not None:
            file.own_turn = turn_of(self)
        return turned

    def transform(self, *args: Any, **kwargs: Any) -> Image.Image:
        """Pillow takes the result's `info` before it loads the file, which may add to that."""
        methods = pillows_methods if WATCH in vars(self) else LazyImage
        transformed: Image.Image = methods.transform(self, *args, **kwargs)
        return transformed

    @timed_as(DECODE)
    def _check_file(self: Any) -> None:
        watch = vars(self).pop(WATCH, None)
        if watch is None:
            if self.tile:  # It has gone on to another frame.
                settle(self)
            return
        become_plain(self)
        if _load_with_cache(self, watch) or not files.is_plugged_in():
            return
        # Any other image is left unread, since some methods look at its mode before they load it.
        if LAZY_CLASS in vars(files.as_lazy(self)):
            require_sound(self)


def _cached_file(image: Image.Image) -> tuple[Any, CachedFile | None]:
    """Return a loaded image's `Pending`, and its file unless the pixels have been computed."""
    root, _ = vars(image).get("_lazy") or (None, "")
    content = root and root.content  # Another thread may replace it.
    return root, content.file if isinstance(content, CachedPixels) else None


class _Lookup(NamedTuple):
    access: CacheAccess
    origin: Origin
    kernel: Kernel
    key: bytes
    noted: Record | None
    whole: Record | None


def _load_with_cache(image: Any, watch: _Watch) -> bool:
    """Return False if nothing has been done."""
    access = this_thread.access
    if access is None:
        return False
    try:
        lookup = _look_up(access, image, watch)
    except Exception:  # Pillow will meet the same trouble, if it matters.
        lookup = None
    if lookup is None:
        return False
    note = read_note(lookup.noted)
    if note is not None and _take_hit(image, lookup, loading.Changes._make(note)):
        counts = image_counts()
        counts.hits += 1
        counts.read += 1
        note_gain(image.size)
    else:
        _take_miss(image, lookup, is_noted=note is not None)
    return True


def _look_up(access: CacheAccess, image: Any, watch: _Watch) -> _Lookup | None:
    origin = watch.origin
    kernel = find_kernel()
    if access.store is None or isinstance(kernel, Unsupported) or access.was_just_encoded(origin):
        return None
    image_counts().looked_up += 1
    decoder = loading.decoder_of(image, watch.opened)
    if decoder is None or getattr(image.fp, "closed", False) or not origin.is_unchanged():
        return None
    if not calls.is_modest(*image.size):
        return None
    key = make_key(decoder, origin)
    (noted, _), (whole, _) = access.store.find([key, key_of_part(key, WHOLE)])
    return _Lookup(access, origin, kernel, key, noted, whole)


def _has_palette(image: Image.Image) -> bool:
    return image.palette is not None or image.mode == "P"


def _take_hit(image: Any, lookup: _Lookup, changes: loading.Changes) -> bool:
    if _has_palette(image):
        stored = lookup.whole and image_from(lookup.whole, image.mode, image.size)
        if not stored:
            return False
        image.im = stored.im
        Image.Image.load(image)  # This gives the pixels their palette.
    else:
        origin = lookup.origin
        try:
            # Without all the pixels, the file may be needed after it has been written over.
            read = origin.content if lookup.whole else Bytes(origin.content()).content
        except OSError:
            return False
        decode = partial(_decode_again, _Recipe.of(image), read, lookup.kernel)
        file = _file_of(image, lookup, is_wanted=True, decode=decode)
        file.needs_nothing = lookup.whole is not None
        _make_lazy(image, file)
    loading.repeat(changes, image)
    return True


def _take_miss(image: Any, lookup: _Lookup, is_noted: bool) -> None:
    access = lookup.access
    observation = loading.Observation(image)
    has_palette = _has_palette(image)
    require_sound(files.as_lazy(image))
    changes = observation.changes(image)
    if changes is None or not lookup.origin.is_unchanged():
        return
    decoded = _pixels_of(image, lookup.kernel)
    is_wanted = is_noted or access.trusts(lookup.origin)
    file = _file_of(image, lookup, is_wanted, decode=lambda: decoded)
    file.decoded = decoded
    if not is_noted:
        _add_note(file, lookup, changes, image.size)
    if not has_palette:
        root = _make_lazy(image, file)
        root.will_branch |= decoded.will_branch
    elif is_wanted:
        keep_bytes(access, file, image, replace=lookup.whole is not None)


def _add_note(file: CachedFile, lookup: _Lookup, changes: loading.Changes, size: Size) -> None:
    """A note without pixels makes the next epoch slower, so it waits if they may not fit."""
    is_damaged = lookup.noted is not None
    if file.is_wanted and not is_damaged and not lookup.access.has_room(size, depth=3):
        file.note = tuple(changes)
    else:
        lookup.access.add_note(lookup.key, tuple(changes), replace=is_damaged)


def _file_of(
    image: Any, lookup: _Lookup, is_wanted: bool, decode: Callable[[], Pending]
) -> CachedFile:
    assert lookup.access.store is not None
    return CachedFile(
        key=lookup.key,
        store=lookup.access.store,
        kernel=lookup.kernel,
        kind=f"{image.format} {image.mode == 'L'}",
        mode=image.mode,
        is_wanted=is_wanted,
        is_new=lookup.noted is None,
        decode=decode,
        weight=lookup.origin.length,
    )


def _make_lazy(image: Any, file: CachedFile) -> Pending:
    pixels = CachedPixels(file, image.size, image.mode)
    root = Pending(pixels, image.size, image.mode, file.kernel)
    vars(image).update(_im=None, _lazy=(root, image.mode))
    become_lazy(image, _CachedImage)
    return root


def _pixels_of(image: Any, kernel: Kernel) -> Pending:
    """Return those of a loaded image. If our reader has taken the file, they are still encoded."""
    if "_lazy" in vars(image):
        pending: Pending = vars(image)["_lazy"][0]
        return pending
    return Pending(Image.Image()._new(image.im), image.size, image.mode, kernel)


class _Recipe(NamedTuple):
    """How an image would have been decoded."""

    plugin: type[ImageFile.ImageFile]
    drafted: dict[str, Any]
    allows_truncated: bool

    @classmethod
    def of(cls, image: Any) -> "_Recipe":
        drafted = {name: vars(image)[name] for name in _DRAFTED}
        return cls(type(image), drafted, ImageFile.LOAD_TRUNCATED_IMAGES)


@timed_as(DECODE)
def _decode_again(recipe: _Recipe, read: Callable[[], Any], kernel: Kernel) -> Pending:
    # Some programs allow a truncated file only for the one call of `load`.
    is_forbidden_now = recipe.allows_truncated and not ImageFile.LOAD_TRUNCATED_IMAGES
    try:
        if is_forbidden_now:
            ImageFile.LOAD_TRUNCATED_IMAGES = True
        with Tally():  # The image has been counted already.
            image = recipe.plugin(UncachedFile(read()))
            vars(image).update(recipe.drafted, tile=list(recipe.drafted["tile"]))
            require_sound(files.as_lazy(image))
    finally:
        if is_forbidden_now:
            ImageFile.LOAD_TRUNCATED_IMAGES = False
    return _pixels_of(image, kernel)
