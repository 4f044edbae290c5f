"""One dataset's share of a batch on the tuned path: its files opened, and its images planned."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from PIL import Image

from dataloader.sampling.context import SampleContext
from dataloader.vision.cache.session import UNCACHEABLE, Cache, CacheSession, Entry
from dataloader.vision.decode import Decoded, Pixels
from dataloader.vision.kernel import Kernel, Layout, Picture, Pipeline, Readers, layout_of
from dataloader.vision.ops import Size
from dataloader.vision.plan import Plan
from dataloader.vision.sources import File, Source

_FILES_PER_CALL = 1024
_MOST_LAYOUTS = 4096
_MOST_REFUSALS = 4  # After this many in a batch, the C code is not asked for crops again.


class ImageFiles(NamedTuple):
    """A dataset of image files as it is at one moment. The functions take its keys."""

    source: Source
    paths: Callable[[Sequence[Any]], list[str]]
    label: Callable[[Any], Any] | None
    # This goes through Pillow, with the size of any draft, and gives mode L or RGB.
    decode: Callable[[Any, Size | None], Image.Image]
    # This names the file in an error from the transform, or raises another in its place.
    blame: Callable[[Any, Exception], None]
    how_to_cache: str
    # These say whether `label` and `decode` run the user's code.
    own_labels: bool
    own_loading: bool = False
    exif: bool = False
    on_white: bool = False  # If not, an image's alpha is dropped.
    cache: Cache | None = None
    # This is `label` for keys that `paths` has accepted, unless it runs the user's code or fails.
    labels: Callable[[Sequence[Any]], list[Any] | None] | None = None
    # If the labels are masks or boxes, this has those of an image of this size follow its plan.
    mask: Callable[[Any, Size, Plan], Any] | None = None
    # Each of these gives a further column of the samples, by its name.
    extras: Mapping[str, Callable[[Sequence[Any]], list[Any]]] = {}


class Layouts(dict[Any, Layout | None]):
    """The pass that a pipeline makes before any random step, or None if it needs more than a view.

    A key is an image's size and mode, and a third item if it has been through the fixed steps.
    """

    def __init__(self, pipeline: Pipeline, kernel: Kernel) -> None:
        self._pipeline, self._kernel = pipeline, kernel

    def __missing__(self, kind: tuple[Any, ...]) -> Layout | None:
        size, mode, *prepared = kind
        try:
            plan = Plan(size, mode)
            if not prepared:
                self._pipeline.apply_fixed(plan)
            if not self._pipeline.is_random:
                self._pipeline.apply_random(plan)
            self._kernel.check(Pixels(None, size, mode), plan)
        except Exception:
            return None  # The image's own plan will meet the same error, and report it.
        if len(self) >= _MOST_LAYOUTS:
            self.clear()
        found = self[kind] = None if plan.earlier or plan.effects else layout_of(size, plan)
        return found


class ImagePart(NamedTuple):
    """One dataset of a concatenation, or the only one."""

    files: Callable[[], ImageFiles]
    pipeline: Pipeline
    layouts: Layouts


class PartReader:
    """Opens and plans one dataset's images in a batch. Give it its keys, and then `open` it."""

    def __init__(
        self, part: ImagePart, kernel: Kernel, readers: Readers, context: SampleContext
    ) -> None:
        self.files, self.pipeline, self._layouts = part.files(), part.pipeline, part.layouts
        self.keys: list[Any] = []
        self._kernel, self._readers = kernel, readers
        self._context, self._watch = context, context.watch
        self._cache: CacheSession | None = None
        self._draft = None if self.files.mask else self.pipeline.draft
        # This is what the cache or a reader has for the first keys. None leaves one to Pillow.
        self._opened: list[Pixels | None] = []
        self._kinds: list[Any] = []  # Each has its key to the layouts, if it needs no more.
        self._fetched: Sequence[File] = ()  # The source has given the next ones.
        self.labels: list[Any] | None = None  # Without them, each comes in its sample's turn.
        self._refusals = 0

    def open(self, sessions: ExitStack) -> None:
        files, watch = self.files, self._watch
        self.entries = [UNCACHEABLE] * len(self.keys)
        if files.own_loading:
            self._opened = [None] * len(self.keys)
            return
        paths: list[Any] = files.paths(self.keys)
        self.labels = files.labels and files.labels(self.keys)
        if files.cache is not None:
            self._cache = sessions.enter_context(files.cache.session(files.source))
        if self._cache is not None:
            watch.lap("transform")
            steps = "" if files.mask else self.pipeline.cache_key
            self.entries = self._cache.look_up(
                paths, files.exif, self._draft, steps, files.on_white
            )
            paths = [None if entry.pixels else paths[at] for at, entry in enumerate(self.entries)]
            watch.lap("cache")
            watch.cached_samples += paths.count(None)
        self._paths = paths

    def has_opened(self, number: int) -> bool:
        return number < len(self._opened)

    def open_up_to(self, number: int, budget: int) -> int:
        """If this file is not open, open it and those after it. Return how many bytes they take."""
        if self.has_opened(number):
            return 0
        watch = self._watch
        self._context.check_cancelled()
        watch.lap("transform")
        paths = self._paths[number : number + _FILES_PER_CALL]
        files = self._fetched or self._readers.fetch(self.files.source, paths)
        watch.lap("read")
        options = Image.MAX_IMAGE_PIXELS, self.files.exif, self._draft, self.files.on_white
        images, size, reading = self._readers.open_many(files, budget, *options)
        watch.lap("decode")
        watch.move(reading, "decode", "read")
        self._fetched = files[len(images) :]
        if self._cache is None:
            self._kinds += [image and image[1:] for image in images]
        else:
            entries = self.entries[number : number + len(images)]
            images = [entry.pixels or image for entry, image in zip(entries, images, strict=True)]
            self._kinds += map(_kind_in_cache, entries)
        self._opened += images
        count = len(images) - images.count(None)
        watch.images.opened += count
        watch.images.read += count
        return size

    def take(self, number: int) -> Pixels | None:
        """The image's memory can be reused once the caller has dropped it."""
        opened, self._opened[number] = self._opened[number], None
        return opened

    def plan_many(self, number: int, most: int) -> list[Picture]:
        """Take and plan the next images, up to the first that `plan` has to do."""
        has_labels = self.labels is not None or self.files.label is None
        if not has_labels or self._refusals == _MOST_REFUSALS or self._context.before_sample:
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
        return list(zip(map(itemgetter(0), images), drawn, strict=True))

    def plan(self, number: int, opened: Pixels | None) -> tuple[Decoded, Plan]:
        image, entry = opened or self._decode(number), self.entries[number]
        if entry.key and not entry.pixels:
            image, prepared = self._add_to_cache(number, image)
            self.entries[number] = entry._replace(prepared=prepared)
        try:
            plan = self._new_plan(image, fixed_steps=not self._is_prepared(number))
            self.pipeline.apply_random(plan)
            self._kernel.check(image, plan)
        except Exception as error:
            self.files.blame(self.keys[number], error)
            raise
        return image, plan

    def _is_prepared(self, number: int) -> bool:
        # A mask has to follow all the steps, so with masks the cache holds whole images.
        return self.entries[number].prepared and not self.files.mask

    def label(self, number: int, size: Size, plan: Plan) -> Any:
        files, key = self.files, self.keys[number]
        assert files.label is not None
        if self.labels is not None:
            return self.labels[number]
        if not files.own_labels and files.mask is None:
            return files.label(key)
        self._watch.lap("transform")
        label = files.label(key) if files.mask is None else files.mask(key, size, plan)
        self._watch.lap("target_transform" if files.mask is None else "mask")
        return label

    def load_again(self, number: int, size: Size) -> Decoded:
        """Ask Pillow, after a flaw has shown in an image's file or its cached pixels."""
        entry, prepared = self.entries[number], self._is_prepared(number)
        image: Decoded = self._decode_after_all(number)
        if prepared or entry.pixels:
            pixels = self._kernel.run(image, self._new_plan(image, fixed_steps=prepared))
            assert pixels is not None and self._cache is not None
            self._cache.store(entry, pixels, prepared)
            self._watch.cached_samples -= 1
            self._watch.lap("cache")
            image = pixels
        if image.size != size:
            error = OSError("the file changed while it was being read")
            self.files.blame(self.keys[number], error)
            raise error
        return image

    def _add_to_cache(self, number: int, image: Decoded) -> tuple[Decoded, bool]:
        """Cache the image before or after the fixed steps, whichever is smaller."""
        assert self._cache is not None
        try:
            plan = self._new_plan(image, fixed_steps=not self.files.mask)
            self._kernel.check(image, plan)
        except Exception:
            return image, False  # `plan` will meet the same error, and report it.
        prepared = plan.size[0] * plan.size[1] <= image.size[0] * image.size[1]
        plan = plan if prepared else self._new_plan(image, fixed_steps=False)
        if not self._cache.has_room(plan.size, image.mode):
            return image, False
        self._watch.lap("transform")
        pixels = self._kernel.run(image, plan)
        self._watch.lap("decode")
        if pixels is None:
            return self._add_to_cache(number, self._decode_after_all(number))
        self._cache.store(self.entries[number], pixels, prepared)
        self._watch.lap("cache")
        return pixels, prepared

    def _decode_after_all(self, number: int) -> Image.Image:
        """Give Pillow a file that has been counted as read."""
        self._watch.images.opened -= 1
        self._watch.images.read -= 1
        return self._decode(number)

    def _new_plan(self, image: Decoded, fixed_steps: bool) -> Plan:
        plan = Plan(image.size, image.mode)
        if fixed_steps:
            self.pipeline.apply_fixed(plan)
        return plan

    def _decode(self, number: int) -> Image.Image:
        counts, key = self._watch.images, self.keys[number]
        opened = counts.opened
        self._watch.lap("transform")
        image = self.files.decode(key, self._draft)
        self._watch.lap("decode")
        if counts.opened == opened:  # Otherwise this is a worker process, which has counted it.
            counts.opened += 1
            counts.note(f"Pillow reads {self.files.paths([key])[0]}")
        return image


def _kind_in_cache(entry: Entry) -> tuple[Any, ...] | None:
    """An image that is not in the cache has none, since it may have to be added."""
    return entry.pixels and entry.pixels[1:] + (True,) * entry.prepared
