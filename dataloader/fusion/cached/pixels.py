"""The pixels of one of Pillow's files, which the cache has or may get.

They are stored only once they are used, since only then is it known which operations come first.
The cache may thus have a file's note, but lack the pixels that are needed now, or have a damaged
row among them. The file is then decoded after all, which cannot fail, as it has been done before.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.tally import image_counts
from dataloader.fusion.cached.access import CacheAccess, key_of_part, this_thread
from dataloader.fusion.cached.leading import Stage, stages_of
from dataloader.fusion.lazy.pending import Deferred, Pending, Render
from dataloader.pixels.images import Decoded, Pixels, as_image
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops.warps import Transpose
from dataloader.pixels.plan import Plan
from dataloader.pixels.view import View
from dataloader.storage.cache.store import Grid, Record, Store, flat_size, size_in_strips

_T = TypeVar("_T")

WHOLE = "pixels"  # This part of a file's key has all of its pixels.
KERNEL_MODES = ("L", "RGB")
_WIDEST_STRIP = 512  # A crop reads only the strips that it touches.


@dataclass
class CachedFile:
    """What all the images that come from one file have in common."""

    key: bytes
    store: Store
    kernel: Kernel
    mode: str
    kind: str  # The files of one kind are likely to go through the same operations.
    is_wanted: bool  # If not, its pixels are not to be stored this time.
    is_new: bool  # If not, the cache has met it before.
    decode: Callable[[], Pending]
    weight: int  # It may hold this many bytes of the file.
    decoded: Pending | None = None
    own_turn: Image.Transpose | None = None  # Its EXIF tags ask for this, if they have been read.
    needs_nothing: bool = False  # If so, the cache has got whatever it will get in this batch.
    note: Any = None  # If this is still to be stored, that is done along with some pixels.

    def fresh(self) -> Pending:
        if self.decoded is None:
            self.decoded = self.decode()
            image_counts().hits -= 1
        return self.decoded

    def writer(self) -> CacheAccess | None:
        """The image may have left the thread or the loop that its store belongs to."""
        access = this_thread.access
        is_open = access is not None and access.store is self.store
        return access if is_open and self.is_wanted else None

    def add(self, access: CacheAccess, text: str, grid: Grid, replace: bool) -> None:
        access.add(key_of_part(self.key, text), grid, replace)
        if self.note is not None:
            access.add_note(self.key, self.note, replace=False)
            self.note = None


class CachedPixels(Deferred):
    """The pixels in the file's own mode, or as `convert` makes them from a mode of neither kind."""

    def __init__(self, file: CachedFile, size: Size, mode: str) -> None:
        self.file = file
        self.weight = file.decoded.weight if file.decoded else file.weight
        self._is_converted = mode != file.mode
        self._whole = Stage((), size, mode, f"convert {mode}" if self._is_converted else WHOLE)
        self._converted: Pending | None = None
        self._damaged: set[str] = set()
        self._batch = None if file.needs_nothing else file.writer()
        if self._batch is not None:
            self._batch.before_end.append(weakref.WeakMethod(self._keep_unused))

    def _keep_unused(self) -> None:
        """The image is about to leave its batch, and could not be stored later."""
        if not self.file.needs_nothing:
            (self.latest() or self).compute()

    def run(self, plan: Plan, render: Render[_T]) -> _T:
        self.file.needs_nothing = True
        stages = stages_of(self._whole, plan.history())
        smaller = [each for each in stages[1:] if each.bytes < self._whole.bytes]
        for stage, pixels in self._find([*smaller[::-1], self._whole]):
            done = render(pixels, _rest_of(plan, stage, pixels))
            if done is not None:
                return done
            self._damaged.add(stage.text)
        fresh = self._fresh()
        access = self.file.writer()
        chosen = None if access is None else self._choose(access, stages)
        if access is None or chosen is None:
            return fresh.run(plan, render)
        pixels = self._keep(access, chosen, fresh)
        done = render(pixels, _rest_of(plan, chosen, pixels))
        assert done is not None
        return done

    def compute(self) -> Decoded:
        self.file.needs_nothing = True
        whole = self._whole
        if whole.mode not in KERNEL_MODES:
            return self._compute_bytes()
        for _, stored in self._find([whole]):
            pixels = self.file.kernel.run(stored, Plan(whole.size, stored.mode))
            if pixels is not None:
                return pixels
            self._damaged.add(whole.text)
        fresh = self._fresh()
        access = self.file.writer()
        if access is not None and _has_room(access, whole):
            self._keep(access, whole, fresh)
        return fresh.compute()

    def _compute_bytes(self) -> Image.Image:
        stored = self._stored_bytes()
        if stored is not None:
            return stored
        decoded = as_image(self._fresh().compute())
        access = self.file.writer()
        if access is not None:
            keep_bytes(access, self.file, decoded, replace=WHOLE in self._damaged)
        return decoded

    def _stored_bytes(self) -> Image.Image | None:
        file = self.file
        if file.decoded is not None:
            return None
        ((record, _),) = file.store.find([key_of_part(file.key, WHOLE)])
        image = record and image_from(record, file.mode, self._whole.size)
        if record is not None and image is None:
            self._damaged.add(WHOLE)
        return image

    def _find(self, stages: list[Stage]) -> list[tuple[Stage, Pixels]]:
        if self.file.decoded is not None:
            return []
        found = self.file.store.find([key_of_part(self.file.key, each.text) for each in stages])
        pairs = zip(stages, found, strict=True)
        images = [(stage, record and record.as_image(stage.size)) for stage, (record, _) in pairs]
        return [(stage, Pixels._make(image)) for stage, image in images if image]

    def _leave_to_own_thread(self) -> None:
        """A thread of the dataset's has needed the pixels, and only the loading one may write."""
        access = self._batch
        if access is not None and access.is_in_batch and this_thread.access is not access:
            self._batch = None
            access.before_end.append(lambda: self.compute)

    def _fresh(self) -> Pending:
        self._leave_to_own_thread()
        if not self._is_converted:
            return self.file.fresh()
        if self._converted is None:
            unconverted = self._stored_bytes() or as_image(self.file.fresh().compute())
            image = unconverted.convert(self._whole.mode)
            self._converted = Pending(image, image.size, image.mode, self.file.kernel)
        return self._converted

    def _choose(self, access: CacheAccess, stages: list[Stage]) -> Stage | None:
        """Return the smallest stage that will be of use again, if there is room for it."""
        first = stages[1].operations[0] if len(stages) > 1 else None
        if type(first) is Transpose:
            # A turn is fixed only if it is the photo's own, and the other photos may have none.
            stages = stages[1:] if first.method == self.file.own_turn else stages[:1]
        fixed = access.leading_steps[self.file.kind].count_fixed(stages, self.file.is_new)
        damaged = [each for each in stages if each.text in self._damaged]
        choices = [self._whole, *stages[fixed:0:-1], *damaged]
        smallest = min(choices, key=attrgetter("bytes"))
        return smallest if _has_room(access, smallest) else None

    def _keep(self, access: CacheAccess, stage: Stage, fresh: Pending) -> Pixels:
        plan = Plan(self._whole.size, self._whole.mode)
        plan.extend(stage.operations)
        pixels = fresh.run(plan, self.file.kernel.run) if stage.operations else _bare(fresh)
        grid = Grid(pixels.data, pixels.size, len(pixels.mode), _strip_width(pixels.size))
        self.file.add(access, stage.text, grid, replace=stage.text in self._damaged)
        self._damaged.discard(stage.text)
        return pixels


def image_from(record: Record, mode: str, size: Size) -> Image.Image | None:
    """Read an image that `keep_bytes` has stored. Return None if it is damaged."""
    data = record.read()
    return None if data is None else Image.frombytes(mode, size, data)


def keep_bytes(access: CacheAccess, file: CachedFile, image: Image.Image, replace: bool) -> None:
    """Store an image that the kernel cannot read."""
    if access.has_room(flat_size(image.width * image.height), depth=1):
        data = image.tobytes()
        file.add(access, WHOLE, Grid.of_bytes(data, len(data)), replace)


def _bare(fresh: Pending) -> Pixels:
    whole = fresh.compute()
    if isinstance(whole, Pixels):
        return whole
    pixels = fresh.kernel.pixels(whole, View.whole(whole.size))
    assert pixels is not None
    return pixels


def _rest_of(plan: Plan, stage: Stage, pixels: Pixels) -> Plan:
    count = len(stage.operations)
    return plan.without_first(count, pixels.size, pixels.mode) if count else plan


def _has_room(access: CacheAccess, stage: Stage) -> bool:
    return access.has_room(size_in_strips(stage.size, _strip_width(stage.size)), len(stage.mode))


def _strip_width(size: Size) -> int:
    strips = math.ceil(size[0] / _WIDEST_STRIP)
    return math.ceil(size[0] / strips)
