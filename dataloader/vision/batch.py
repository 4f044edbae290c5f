"""The tuned path: from files to a batch, with a few calls into C for many images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from dataloader.core.dataset import Allocate, BatchLoader, Column, SingleColumn, Unsupported
from dataloader.core.errors import require_same
from dataloader.sampling.context import SampleContext, Stopwatch
from dataloader.vision.cache.session import UNCACHEABLE, Cache, CacheSession
from dataloader.vision.decode import Decoded, Pixels
from dataloader.vision.kernel import Kernel, Picture, Pipeline, Plan, open_files
from dataloader.vision.preprocess import Preprocess
from dataloader.vision.sources import Source
from dataloader.vision.trials import Readers, choose_kernel, choose_readers

# Each call hands the GIL over twice, but cannot be cancelled. This many pixels take about 20 ms.
_PIXELS_PER_CALL = 4_000_000
_IMAGES_PER_CALL = 64
# Decoded pixels use that budget up faster, so that the kernel finds them in the CPU cache.
_DECODED_WEIGHT = 32
_FORMATS = {".png": "PNG", ".jpg": "JPEG", "jpeg": "JPEG"}
_MAX_BYTES = {"PNG": 4 << 20, "JPEG": 64 << 20}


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


@dataclass(frozen=True)
class ImageBatchLoader:
    files: Callable[[], ImageFiles]
    pipeline: Pipeline
    kernel: Kernel
    readers: Readers

    @property
    def description(self) -> str:
        kernel = "C kernel, AVX2" if self.kernel.avx2 else "C kernel, portable"
        return "; ".join([kernel, *(missing.reason for missing in self.readers if missing)])

    @property
    def library_only(self) -> bool:
        files = self.files()
        return not (files.own_loading or files.own_labels)

    @property
    def remedies(self) -> Mapping[str, str]:
        if (files := self.files()).own_loading:
            return {}
        remedy = files.how_to_cache if files.cache is None else files.cache.remedy()
        return {"read": remedy, "decode": remedy}

    def load(
        self, keys: Sequence[Any], context: SampleContext, allocate: Allocate
    ) -> Sequence[Column]:
        files = self.files()
        cache = None if files.own_loading else files.cache
        with cache.session(files.source) if cache else nullcontext() as session:
            return _Batch(self, files, keys, context, session).load(allocate)


def image_batch_loader(
    files: Callable[[], ImageFiles],
    transform: Any,
    fuse: Callable[[Any, Kernel], Pipeline | Unsupported],
) -> BatchLoader | Unsupported:
    """`fuse` is asked about any transform but a `Preprocess`."""
    if isinstance(kernel := choose_kernel(), Unsupported):
        return kernel
    pipeline = transform._pipeline if type(transform) is Preprocess else fuse(transform, kernel)
    if isinstance(pipeline, Unsupported):
        return pipeline
    return ImageBatchLoader(files, pipeline, kernel, choose_readers(kernel))


def read_ahead(
    source: Source, paths: Sequence[str], readers: Readers, upright: bool, watch: Stopwatch
) -> Iterator[Pixels | None]:
    """Yield each file as the C readers have opened it, or None if it is left to Pillow."""
    for format, group in groupby(paths, lambda path: _FORMATS.get(path[-4:].lower())):
        unread, is_jpeg = list(group), format == "JPEG"
        while format and unread and not (readers.no_jpeg if is_jpeg else readers.no_png):
            watch.lap("transform")
            files = source.read_many(unread[:_IMAGES_PER_CALL], _MAX_BYTES[format])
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
    at: int
    image: Decoded
    prepared: bool  # If so, the image has been through the pipeline's fixed steps.
    plan: Plan


class _Batch:
    """Plans the images one by one, and has the kernel render many of them at a time."""

    def __init__(
        self,
        loader: ImageBatchLoader,
        files: ImageFiles,
        keys: Sequence[Any],
        context: SampleContext,
        cache: CacheSession | None,
    ) -> None:
        self._pipeline, self._kernel, self._readers = loader.pipeline, loader.kernel, loader.readers
        self._files, self._keys, self._cache = files, list(keys), cache
        self._context, self._watch = context, context.watch
        self._entries = [UNCACHEABLE] * len(self._keys)
        self._fixed_plans: dict[tuple[Any, ...], Plan] = {}

    def load(self, allocate: Allocate) -> Sequence[Column]:
        files, output, count = self._files, self._pipeline.output, len(self._keys)
        # An override may refill one image object, so its pixels cannot wait for the kernel.
        limit = 0 if files.own_loading else _PIXELS_PER_CALL
        opened, waiting, labels, cost, out = self._open_all(), [], [], 0, None
        for at, key in enumerate(self._context.walk(self._keys)):
            sample = self._plan(at, next(opened) or self._decode(at))
            waiting.append(sample)
            if files.label is not None:
                labels.append(self._timed_label(key) if files.own_labels else files.label(key))
            if out is None:
                size, shape = sample.plan.size, sample.plan.shape(output)
                out = allocate((count, *shape), output.dtype)
            elif sample.plan.size != size:
                self._context.loading = False  # The error belongs to the batch, not the sample.
                require_same("shape", [shape] * at + [sample.plan.shape(output)], "sample[0]")
            width, height = sample.image.size
            cost += width * height * (1 if _is_lazy(sample.image) else _DECODED_WEIGHT)
            if cost >= limit or len(waiting) == _IMAGES_PER_CALL or at + 1 == count:
                self._render(waiting, out)
                waiting, cost = [], 0
        if out is None:
            return [labels]  # The collation reports a batch without keys.
        return SingleColumn([out]) if files.label is None else [out, labels]

    def _open_all(self) -> Iterator[Pixels | None]:
        """Give what the cache or a reader has for each key, or None if it is Pillow's turn."""
        files, watch = self._files, self._watch
        if files.own_loading:
            return repeat(None)
        paths = files.paths(self._keys)
        if self._cache is not None:
            watch.lap("transform")
            self._entries = self._cache.look_up(paths, files.exif, self._pipeline.cache_key)
            paths = [path for path, e in zip(paths, self._entries, strict=True) if not e.pixels]
            watch.lap("cache")
            watch.cached_samples += len(self._entries) - len(paths)
        ahead = read_ahead(files.source, paths, self._readers, files.exif, watch)
        return (entry.pixels or next(ahead) for entry in self._entries)

    def _plan(self, at: int, image: Decoded) -> _Sample:
        entry = self._entries[at]
        prepared = entry.prepared
        if entry.key and not entry.pixels:
            image, prepared = self._add_to_cache(at, image)
        kind = image.size, image.mode, prepared
        if (plan := self._fixed_plans.get(kind)) is None:
            try:
                plan = self._new_plan(image, fixed_steps=not prepared)
                self._pipeline.apply_random(plan)
                self._kernel.check(image, plan)
            except Exception as error:
                self._files.blame(self._keys[at], error)
                raise
            if not self._pipeline.is_random:
                self._fixed_plans[kind] = plan
        return _Sample(at, image, prepared, plan)

    def _new_plan(self, image: Decoded, fixed_steps: bool) -> Plan:
        plan = Plan(image.size, image.mode)
        if fixed_steps:
            self._pipeline.apply_fixed(plan)
        return plan

    def _decode(self, at: int) -> Image.Image:
        self._watch.lap("transform")
        image = self._files.decode(self._keys[at])
        self._watch.lap("decode")
        return image

    def _timed_label(self, key: Any) -> Any:
        assert self._files.label is not None
        self._watch.lap("transform")
        label = self._files.label(key)
        self._watch.lap("target_transform")
        return label

    def _add_to_cache(self, at: int, image: Decoded) -> tuple[Decoded, bool]:
        """Cache the image before or after the fixed steps, whichever is smaller."""
        assert self._cache is not None
        try:
            plan = self._new_plan(image, fixed_steps=True)
            self._kernel.check(image, plan)
        except Exception:
            return image, False  # `_plan` will meet the same error, and report it.
        prepared = plan.size[0] * plan.size[1] <= image.size[0] * image.size[1]
        plan = plan if prepared else self._new_plan(image, fixed_steps=False)
        if not self._cache.has_room(plan.size, image.mode):
            return image, False
        self._watch.lap("transform")
        pixels = self._kernel.run(image, plan)
        self._watch.lap("decode")
        if pixels is None:
            return self._add_to_cache(at, self._decode(at))
        self._cache.store(self._entries[at], pixels, prepared)
        self._watch.lap("cache")
        return pixels, prepared

    def _render(self, samples: list[_Sample], out: NDArray[Any]) -> None:
        pictures = [self._picture(sample) for sample in samples]
        while samples:
            done, reading = self._kernel.render(self._pipeline.output, pictures, out, samples[0].at)
            self._watch.lap("transform")
            lazy = [sample.at for sample in samples if _is_lazy(sample.image)]
            decoding = any(not self._entries[at].pixels for at in lazy)
            self._watch.move(reading, "transform", "decode" if decoding else "cache")
            samples, pictures = samples[done:], pictures[done:]
            if samples:
                samples[0] = self._from_pillow(samples[0])
                pictures[0] = self._picture(samples[0])

    def _picture(self, sample: _Sample) -> Picture:
        picture = self._kernel.last_pass(sample.image, sample.plan)
        return picture or self._picture(self._from_pillow(sample))

    def _from_pillow(self, sample: _Sample) -> _Sample:
        """Load the sample again, after a flaw has shown in its file or its cached pixels."""
        entry = self._entries[sample.at]
        key = self._context.key = self._keys[sample.at]
        image: Decoded = self._decode(sample.at)
        if sample.prepared or entry.pixels:
            pixels = self._kernel.run(image, self._new_plan(image, fixed_steps=sample.prepared))
            assert pixels is not None and self._cache is not None
            self._cache.store(entry, pixels, sample.prepared)
            self._watch.cached_samples -= 1
            self._watch.lap("cache")
            image = pixels
        if image.size != sample.image.size:
            error = OSError("the file changed while it was being read")
            self._files.blame(key, error)
            raise error
        self._context.key = self._keys[self._context.offset]
        return sample._replace(image=image)


def _is_lazy(image: Decoded) -> bool:
    return isinstance(image, Pixels) and not isinstance(image.data, bytes)
