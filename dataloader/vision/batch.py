"""The tuned path: from files to a batch, with a few calls into C for many images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.dataset import Allocate, Column, SampleLoader, SingleColumn, Unsupported
from dataloader.core.errors import require_same
from dataloader.sampling.context import SampleContext, Stopwatch
from dataloader.vision.cache.session import UNCACHEABLE, Cache, CacheSession
from dataloader.vision.decode import MAX_FILE_BYTES, Decoded, Pixels
from dataloader.vision.fusion import as_written
from dataloader.vision.kernel import Kernel, Output, Picture, Pipeline, Plan, open_files
from dataloader.vision.ops import Size
from dataloader.vision.preprocess import Preprocess
from dataloader.vision.sources import Source
from dataloader.vision.trials import Readers, choose_kernel, choose_readers

# Each call hands the GIL over twice, but cannot be cancelled. This many pixels take about 20 ms.
_PIXELS_PER_CALL = 4_000_000
_IMAGES_PER_CALL = 64
# Decoded pixels use that budget up faster, so that the kernel finds them in the CPU cache.
_DECODED_WEIGHT = 32
_FORMATS = {".png": "PNG", ".jpg": "JPEG", "jpeg": "JPEG"}


class ImageFiles(NamedTuple):
    """A dataset of image files as it is at one moment. The functions take its keys."""

    source: Source
    paths: Callable[[Sequence[Any]], list[str]]
    label: Callable[[Any], Any] | None
    decode: Callable[[Any], Image.Image]  # It goes through Pillow, and gives mode L or RGB.
    # This names the file in an error from the transform, or raises another in its place.
    blame: Callable[[Any, Exception], None]
    how_to_cache: str
    # These say whether `label` and `decode` run the user's code.
    own_labels: bool
    own_loading: bool = False
    exif: bool = False
    cache: Cache | None = None
    # If the labels are masks, this loads one for an image of this size, and follows its plan.
    mask: Callable[[Any, Size, Plan], Any] | None = None


class ImagePart(NamedTuple):
    """One dataset of a concatenation, or the only one."""

    files: Callable[[], ImageFiles]
    pipeline: Pipeline


@dataclass(frozen=True)
class ImageBatchLoader(SampleLoader):
    parts: Mapping[int, ImagePart]  # Their pipelines all have the same output.
    kernel: Kernel
    readers: Readers
    # In a concatenation, this gives a key's part and its key there.
    locate: Callable[[Any], tuple[int, Any]] | None = None

    @property
    def description(self) -> str:
        kernel = "C kernel, AVX2" if self.kernel.avx2 else "C kernel, portable"
        return "; ".join([kernel, *(missing.reason for missing in self.readers if missing)])

    @property
    def library_only(self) -> bool:
        if any(part.pipeline.uses_globals for part in self.parts.values()):
            return False
        files = (part.files() for part in self.parts.values())
        return not any(each.own_loading or each.own_labels for each in files)

    @property
    def has_samples(self) -> bool:
        return all(part.pipeline.form for part in self.parts.values())

    @property
    def remedies(self) -> Mapping[str, str]:
        if (files := next(iter(self.parts.values())).files()).own_loading:
            return {}
        remedy = files.how_to_cache if files.cache is None else files.cache.remedy()
        return {"read": remedy, "decode": remedy}

    def load(
        self, keys: Sequence[Any], context: SampleContext, allocate: Allocate
    ) -> Sequence[Column]:
        with ExitStack() as sessions:
            return _Batch(self, keys, context, sessions).load(allocate)

    def load_samples(self, keys: Sequence[Any], context: SampleContext) -> list[Any]:
        with ExitStack() as sessions:
            return _Batch(self, keys, context, sessions).load_samples()


def image_batch_loader(
    files: Callable[[], ImageFiles],
    transform: Any,
    fuse: Callable[[Any], Pipeline | Unsupported],
) -> ImageBatchLoader | Unsupported:
    """`fuse` is asked about any transform but a `Preprocess`."""
    if isinstance(kernel := choose_kernel(), Unsupported):
        return kernel
    transform = as_written(transform)
    pipeline = transform._pipeline if type(transform) is Preprocess else fuse(transform)
    if isinstance(pipeline, Unsupported):
        return pipeline
    return ImageBatchLoader({0: ImagePart(files, pipeline)}, kernel, choose_readers(kernel))


def read_ahead(
    source: Source, paths: Sequence[str], readers: Readers, upright: bool, watch: Stopwatch
) -> Iterator[Pixels | None]:
    """Yield each file as the C readers have opened it, or None if it is left to Pillow."""
    for format, group in groupby(paths, lambda path: _FORMATS.get(path[-4:].lower())):
        unread, is_jpeg = list(group), format == "JPEG"
        while format and unread and not (readers.no_jpeg if is_jpeg else readers.no_png):
            watch.lap("transform")
            files = source.read_many(unread[:_IMAGES_PER_CALL], MAX_FILE_BYTES[format])
            watch.lap("read")
            del unread[: len(files)]
            while files:
                watch.lap("transform")
                images = open_files(
                    files, Image.MAX_IMAGE_PIXELS, _PIXELS_PER_CALL, upright, is_jpeg
                )
                watch.lap("decode")
                files = files[len(images) :]
                yield from images
        yield from repeat(None, len(unread))


class _Sample(NamedTuple):
    at: int  # This is its place in the batch, and `number` is its place among its part's keys.
    number: int
    part: "_PartReader"
    image: Decoded
    prepared: bool  # If so, the image has been through the pipeline's fixed steps.
    plan: Plan


class _Batch:
    """Plans the images one by one, and has the kernel render many of them at a time."""

    def __init__(
        self,
        loader: ImageBatchLoader,
        keys: Sequence[Any],
        context: SampleContext,
        sessions: ExitStack,
    ) -> None:
        self._kernel, self._keys = loader.kernel, list(keys)
        self._context, self._watch = context, context.watch
        located = [(0, key) for key in keys] if loader.locate is None else map(loader.locate, keys)
        self._places: list[tuple[_PartReader, int]] = []
        readers: dict[int, _PartReader] = {}
        for part, key in located:
            if (reader := readers.get(part)) is None:
                reader = readers[part] = _PartReader(loader, loader.parts[part], context)
            self._places.append((reader, len(reader.keys)))
            reader.keys.append(key)
        for reader in readers.values():
            reader.open(sessions)
        self._labels: list[Any] = []

    def load(self, allocate: Allocate) -> Sequence[Column]:
        count, out = len(self._keys), None
        waiting: list[_Sample] = []
        cost = 0
        for sample in self._plan_all():
            waiting.append(sample)
            output = sample.part.pipeline.output
            if out is None:
                size, shape = sample.plan.size, output.shape(sample.plan.size)
                out = allocate((count, *shape), output.dtype)
            elif sample.plan.size != size:
                self._context.loading = False  # The error belongs to the batch, not the sample.
                require_same(
                    "shape", [shape] * sample.at + [output.shape(sample.plan.size)], "sample[0]"
                )
            width, height = sample.image.size
            cost += width * height * (1 if _is_lazy(sample.image) else _DECODED_WEIGHT)
            # An override may refill one image object, so its pixels cannot wait for the kernel.
            is_due = cost >= _PIXELS_PER_CALL or sample.part.files.own_loading
            if is_due or len(waiting) == _IMAGES_PER_CALL or sample.at + 1 == count:
                self._render(waiting, output, out, waiting[0].at)
                waiting, cost = [], 0
        if out is None:
            return [[]]  # The collation reports a batch without keys.
        return [out, self._labels] if self._labels else SingleColumn([out])

    def load_samples(self) -> list[Any]:
        images = []
        for sample in self._plan_all():
            assert sample.part.pipeline.form is not None
            output, wrap = sample.part.pipeline.form
            out = np.empty(output.shape(sample.plan.size), output.dtype)
            self._render([sample], output, out[None], 0)
            images.append(wrap(out))
        return list(zip(images, self._labels, strict=True)) if self._labels else images

    def _plan_all(self) -> Iterator[_Sample]:
        for at, _ in enumerate(self._context.walk(self._keys)):
            part, number = self._places[at]
            sample = part.plan(at, number)
            if part.files.label is not None:
                self._labels.append(part.label(sample))
            yield sample
        count, counts = len(self._keys), self._watch.images
        counts.transformed, counts.fused = counts.transformed + count, counts.fused + count

    def _render(self, samples: list[_Sample], output: Output, out: NDArray[Any], at: int) -> None:
        pictures = [self._picture(sample) for sample in samples]
        while samples:
            done, reading = self._kernel.render(output, pictures, out, at)
            for place, sample in enumerate(samples[:done], at):
                if sample.plan.patches:
                    output.patch(out[place], sample.plan)
            self._watch.lap("transform")
            decoding = any(
                _is_lazy(s.image) and not s.part.entries[s.number].pixels for s in samples
            )
            self._watch.move(reading, "transform", "decode" if decoding else "cache")
            samples, pictures, at = samples[done:], pictures[done:], at + done
            if samples:
                samples[0] = self._from_pillow(samples[0])
                pictures[0] = self._picture(samples[0])

    def _picture(self, sample: _Sample) -> Picture:
        picture = self._kernel.last_pass(sample.image, sample.plan)
        return picture or self._picture(self._from_pillow(sample))

    def _from_pillow(self, sample: _Sample) -> _Sample:
        self._context.key = self._keys[sample.at]
        image = sample.part.load_again(sample)
        self._context.key = self._keys[self._context.offset]
        return sample._replace(image=image)


class _PartReader:
    """Opens and plans one dataset's images in a batch. Give it its keys, and then `open` it."""

    def __init__(self, loader: ImageBatchLoader, part: ImagePart, context: SampleContext) -> None:
        self.files, self.pipeline = part.files(), part.pipeline
        self.keys: list[Any] = []
        self._kernel, self._readers, self._watch = loader.kernel, loader.readers, context.watch
        self._cache: CacheSession | None = None
        self._fixed_plans: dict[tuple[Any, ...], Plan] = {}

    def open(self, sessions: ExitStack) -> None:
        """Get ready to give what the cache or a reader has for each key, or None for Pillow."""
        files, watch = self.files, self._watch
        self.entries = [UNCACHEABLE] * len(self.keys)
        self._opened: Iterator[Pixels | None] = repeat(None)
        if files.own_loading:
            return
        paths = files.paths(self.keys)
        if files.cache is not None:
            self._cache = sessions.enter_context(files.cache.session(files.source))
        if self._cache is not None:
            watch.lap("transform")
            steps = "" if files.mask else self.pipeline.cache_key
            self.entries = self._cache.look_up(paths, files.exif, steps)
            paths = [path for path, e in zip(paths, self.entries, strict=True) if not e.pixels]
            watch.lap("cache")
            watch.cached_samples += len(self.entries) - len(paths)
        ahead = read_ahead(files.source, paths, self._readers, files.exif, watch)
        self._opened = (entry.pixels or next(ahead) for entry in self.entries)

    def plan(self, at: int, number: int) -> _Sample:
        image: Decoded | None = next(self._opened)
        if image is None:
            image = self._decode(number)
        else:
            self._watch.images.opened += 1
            self._watch.images.read += 1
        entry = self.entries[number]
        prepared = entry.prepared
        if entry.key and not entry.pixels:
            image, prepared = self._add_to_cache(number, image)
        # A mask has to follow all the steps, so with masks the cache holds whole images.
        prepared &= not self.files.mask
        kind = image.size, image.mode, prepared
        if (plan := self._fixed_plans.get(kind)) is None:
            try:
                plan = self._new_plan(image, fixed_steps=not prepared)
                self.pipeline.apply_random(plan)
                self._kernel.check(image, plan)
            except Exception as error:
                self.files.blame(self.keys[number], error)
                raise
            if not self.pipeline.is_random:
                self._fixed_plans[kind] = plan
        return _Sample(at, number, self, image, prepared, plan)

    def label(self, sample: _Sample) -> Any:
        files, key = self.files, self.keys[sample.number]
        assert files.label is not None
        if not files.own_labels and files.mask is None:
            return files.label(key)
        self._watch.lap("transform")
        if files.mask is None:
            label = files.label(key)
        else:
            label = files.mask(key, sample.image.size, sample.plan)
        self._watch.lap("target_transform" if files.mask is None else "mask")
        return label

    def load_again(self, sample: _Sample) -> Decoded:
        """Ask Pillow, after a flaw has shown in the sample's file or its cached pixels."""
        entry = self.entries[sample.number]
        image: Decoded = self._decode_after_all(sample.number)
        if sample.prepared or entry.pixels:
            pixels = self._kernel.run(image, self._new_plan(image, fixed_steps=sample.prepared))
            assert pixels is not None and self._cache is not None
            self._cache.store(entry, pixels, sample.prepared)
            self._watch.cached_samples -= 1
            self._watch.lap("cache")
            image = pixels
        if image.size != sample.image.size:
            error = OSError("the file changed while it was being read")
            self.files.blame(self.keys[sample.number], error)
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
        image = self.files.decode(key)
        self._watch.lap("decode")
        if counts.opened == opened:  # Otherwise this is a worker process, which has counted it.
            counts.opened += 1
            counts.note(f"Pillow reads {self.files.paths([key])[0]}")
        return image


def _is_lazy(image: Decoded) -> bool:
    return isinstance(image, Pixels) and not isinstance(image.data, bytes)
