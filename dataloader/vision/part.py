"""One dataset's share of a batch on the tuned path: its files opened, and its images planned."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from PIL import Image

from dataloader.core.cancellation import check_cancelled
from dataloader.core.context import SampleContext
from dataloader.core.sizes import Size
from dataloader.core.tally import current_tally, timing
from dataloader.fusion.cached.access import caching_with, this_thread
from dataloader.pixels.cache import UNCACHEABLE, CacheSession, Entry, session_of
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.images import Decoded, Pixels
from dataloader.pixels.kernel import Kernel, Picture
from dataloader.pixels.pipeline import Pipeline
from dataloader.pixels.plan import Plan
from dataloader.pixels.readers import ReadOptions
from dataloader.storage.cache.cache import Cache
from dataloader.storage.source import File
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.layouts import Layouts

_FILES_PER_CALL = 1024
_MOST_SHRINK = 8
_MOST_REFUSALS = 4  # After this many in a batch, the C code is not asked for crops again.


class ImagePart(NamedTuple):
    """One dataset of a concatenation, or the only one."""

    files: Callable[[], ImageFiles]
    pipeline: Pipeline
    layouts: Layouts


class PartReader:
    """Opens and plans one dataset's images in a batch. Give it its keys, and then `open` it."""

    def __init__(self, part: ImagePart, kernel: Kernel, context: SampleContext) -> None:
        self.files = part.files()
        self.pipeline = part.pipeline
        self.keys: list[Any] = []
        self.labels: list[Any] | None = None  # Without them, each comes in its sample's turn.
        self._layouts = part.layouts
        self._kernel = kernel
        self._decoder = decoder_for(kernel)
        self._context = context
        self._tally = current_tally()
        self._cache: CacheSession | None = None
        # A mask has to follow all the steps, so with masks images are decoded and cached whole.
        self._keeps_whole = self.files.has_spatial_labels
        self._draft = None if self._keeps_whole else self.pipeline.draft
        # This is what the cache or a reader has for the first keys. None leaves one to Pillow.
        self._opened: list[Pixels | None] = []
        self._kinds: list[Any] = []  # Each has its key to the layouts, if it needs no more.
        self._fetched: Sequence[File] = ()  # The source has given the next ones.
        self._refusals = 0

    def open(self, sessions: ExitStack) -> None:
        files = self.files
        self.entries = [UNCACHEABLE] * len(self.keys)
        if files.own_loading:
            self._opened = [None] * len(self.keys)
            return
        if files.is_in_memory:
            self._take_held_images()
            return
        paths = files.paths(self.keys)
        self._paths: Sequence[str | None] = paths  # The cache has those that are None.
        self.labels = files.labels(self.keys)
        cache = files.cache or _loaders_cache()
        if cache is not None:
            self._cache = sessions.enter_context(session_of(cache, files.source))
        if self._cache is not None:
            self._look_up(self._cache, paths)

    def has_opened(self, number: int) -> bool:
        return number < len(self._opened)

    def open_up_to(self, number: int, budget: int) -> int:
        """If this file is not open, open it and those after it. Return how many bytes they take."""
        if self.has_opened(number):
            return 0
        check_cancelled()
        with timing("read"):
            paths = self._paths[number : number + _FILES_PER_CALL]
            files = self._fetched or self._decoder.fetch(self.files.source, paths)
        with timing("decode"):
            opened = self._decoder.open_many(files, self._read_options(budget))
            self._tally.watch.set_aside("read", opened.reading)
        images = opened.images
        self._fetched = files[len(images) :]
        if self._cache is None:
            self._kinds += [image and (image.size, image.mode) for image in images]
        else:
            entries = self.entries[number : number + len(images)]
            images = [entry.pixels or image for entry, image in zip(entries, images, strict=True)]
            self._kinds += map(_kind_in_cache, entries)
        self._opened += images
        if images and images[0] is not None and not self._tally.images.measured_samples:
            self._measure(images[0])
        count = len(images) - images.count(None)
        self._tally.images.opened += count
        self._tally.images.read += count
        return opened.size

    def take(self, number: int) -> Pixels | None:
        """The image's memory can be reused once the caller has dropped it."""
        opened = self._opened[number]
        self._opened[number] = None
        return opened

    def plan_many(self, number: int, most: int) -> list[Picture]:
        """Take and plan the next images, up to the first that `plan` has to do."""
        has_all_labels = self.labels is not None or not self.files.has_labels
        if not has_all_labels or self._refusals == _MOST_REFUSALS or self._context.before_sample:
            return []
        draw = self.pipeline.draws_in_c(self._context) if self.pipeline.is_random else list
        if draw is None:
            self._refusals = _MOST_REFUSALS
            return []
        # These iterators run no Python for an image, and stop at the first without a layout.
        kinds = takewhile(bool, self._kinds[number : number + most])
        layouts: list[Any] = list(takewhile(bool, map(self._layouts.__getitem__, kinds)))
        drawn = draw(layouts) if layouts else []
        self._refusals += len(drawn) < len(layouts)
        taken = slice(number, number + len(drawn))
        images: list[Any] = self._opened[taken]
        self._opened[taken] = [None] * len(drawn)
        return list(zip(map(attrgetter("data"), images), drawn, strict=True))

    def plan(self, number: int, opened: Pixels | None) -> tuple[Decoded, Plan]:
        image = opened or self._decode(number)
        entry = self.entries[number]
        if entry.key and not entry.pixels:
            image, prepared = self._add_to_cache(number, image)
            self.entries[number] = entry._replace(prepared=prepared)
        try:
            plan = self._new_plan(image, fixed_steps=not self._is_prepared(number))
            self.pipeline.apply_random(plan)
            self._kernel.check(image.size, plan)
        except Exception as error:
            self.files.blame(self.keys[number], error)
            raise
        return image, plan

    def label(self, number: int, size: Size, plan: Plan) -> Any:
        if self.labels is not None:
            return self.labels[number]
        key = self.keys[number]
        if self.files.has_spatial_labels:
            with timing("mask"):
                return self.files.followed_label(key, size, plan)
        if self.files.target_transform is None:
            return self.files.label(key)
        with timing("target_transform"):
            return self.files.label(key)

    def load_again(self, number: int, size: Size) -> Decoded:
        """Ask Pillow, after a flaw has shown in an image's file or its cached pixels."""
        entry = self.entries[number]
        prepared = self._is_prepared(number)
        image: Decoded = self._decode_after_all(number)
        if prepared or entry.pixels:
            with timing("cache"):
                pixels = self._kernel.run(image, self._new_plan(image, fixed_steps=prepared))
                assert pixels is not None and self._cache is not None
                self._cache.store(entry, pixels, prepared)
            self._tally.cached_samples -= 1
            image = pixels
        if image.size != size:
            error = OSError("the file changed while it was being read")
            self.files.blame(self.keys[number], error)
            raise error
        return image

    def _take_held_images(self) -> None:
        images = self.files.held_pixels(self.keys)
        if images is None:
            self._opened = [None] * len(self.keys)
            return
        self._opened += images
        self._kinds = [(image.size, image.mode) for image in images]
        self.labels = self.files.labels(self.keys)

    def _look_up(self, cache: CacheSession, paths: list[str]) -> None:
        files = self.files
        with timing("cache"):
            steps = "" if self._keeps_whole else self.pipeline.cache_key
            steps = files.decoder_key + steps
            self.entries = cache.look_up(paths, files.exif, self._draft, steps, files.on_white)
            pairs = zip(paths, self.entries, strict=True)
            self._paths = [None if entry.pixels else path for path, entry in pairs]
        self._tally.cached_samples += self._paths.count(None)

    def _read_options(self, budget: int) -> ReadOptions:
        options = ReadOptions(
            max_pixels=Image.MAX_IMAGE_PIXELS,
            upright=self.files.exif,
            on_white=self.files.on_white,
            budget=budget,
        )
        if self._draft is None:
            return options
        return options._replace(most_shrink=_MOST_SHRINK, draft=self._draft)

    def _is_prepared(self, number: int) -> bool:
        return self.entries[number].prepared and not self._keeps_whole

    def _add_to_cache(self, number: int, image: Decoded) -> tuple[Decoded, bool]:
        """Cache the image before or after the fixed steps, whichever is smaller."""
        assert self._cache is not None
        try:
            plan = self._new_plan(image, fixed_steps=not self._keeps_whole)
            self._kernel.check(image.size, plan)
        except Exception:
            return image, False  # `plan` will meet the same error, and report it.
        prepared = math.prod(plan.size) <= math.prod(image.size)
        if not prepared:
            plan = self._new_plan(image, fixed_steps=False)
        if not self._cache.has_room(plan.size, image.mode):
            return image, False
        with timing("decode"):
            pixels = self._kernel.run(image, plan)
        if pixels is None:
            return self._add_to_cache(number, self._decode_after_all(number))
        with timing("cache"):
            self._cache.store(self.entries[number], pixels, prepared)
        return pixels, prepared

    def _decode_after_all(self, number: int) -> Image.Image:
        """Give Pillow a file that has been counted as read."""
        self._tally.images.opened -= 1
        self._tally.images.read -= 1
        return self._decode(number)

    def _new_plan(self, image: Decoded, fixed_steps: bool) -> Plan:
        plan = Plan(image.size, image.mode)
        if fixed_steps:
            self.pipeline.apply_fixed(plan)
        return plan

    def _decode(self, number: int) -> Image.Image:
        counts = self._tally.images
        key = self.keys[number]
        opened_before = counts.opened
        # This class looks after the cache, unless the user's code loads the image.
        access = this_thread.access if self._cache is None else None
        with timing("decode"), caching_with(access):
            image = self.files.read(key, partial(self.files.load_for_kernel, draft=self._draft))
        if not counts.measured_samples:
            self._measure(image)
        if counts.opened == opened_before:  # Otherwise a worker process's plugin has counted it.
            counts.opened += 1
            if not counts.obstacle:
                counts.note(f"Pillow reads {self.files.paths([key])[0]}")
        return image

    def _measure(self, image: Decoded) -> None:
        """One image of each batch tells `stats()` what a cache would need."""
        counts = self._tally.images
        counts.measured_samples += 1
        counts.measured_bytes += math.prod(image.size) * len(image.mode)


def _loaders_cache() -> Cache | None:
    access = this_thread.access
    return None if access is None else access.cache


def _kind_in_cache(entry: Entry) -> tuple[Any, ...] | None:
    """An image that is not in the cache has none, since it may have to be added."""
    return entry.pixels and (entry.pixels.size, entry.pixels.mode, entry.prepared)
