"""The tuned path: from files to a batch, with a few calls into C for many images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray
from PIL import Image

from dataloader.core.collate import require_same
from dataloader.core.fill import Allocate, Column, Filler, Sole
from dataloader.core.task import Cursor
from dataloader.vision.cache import ABSENT, Cache, Entry, Visit
from dataloader.vision.decode import Pixels, Source
from dataloader.vision.kernel import Kernel, Picture, choose_kernel
from dataloader.vision.plan import Pipeline, Plan
from dataloader.vision.preprocess import Preprocess
from dataloader.vision.readers import DECODED_WEIGHT, readers_for

# Each call hands the GIL over twice, but cannot be cancelled. This many pixels take about 20 ms.
_PIXELS_PER_CALL = 4_000_000
_IMAGES_PER_CALL = 64


class Files(Protocol):
    """A dataset of image files, by key."""

    @property
    def exif(self) -> bool: ...

    @property
    def cache(self) -> Cache | None: ...

    @property
    def own_loading(self) -> bool:
        """Whether `decode` is the user's code."""

    @property
    def own_labels(self) -> bool: ...

    @property
    def labelled(self) -> bool: ...

    @property
    def how_to_cache(self) -> str: ...

    def paths(self, keys: Sequence[Any]) -> list[str]: ...

    def label(self, key: Any) -> Any: ...

    def decode(self, key: Any) -> Image.Image:
        """The image in mode L or RGB, through Pillow."""

    def blame(self, key: Any, error: Exception) -> None:
        """Name the file in an error from the transform, or raise another in its place."""


@dataclass(frozen=True)
class ImageFiller:
    files: Files
    pipeline: Pipeline
    kernel: Kernel

    @property
    def description(self) -> str:
        return "; ".join([self.kernel.name, *readers_for(self.kernel).lacking])

    @property
    def library_only(self) -> bool:
        return not (self.files.own_loading or self.files.own_labels)

    @property
    def remedies(self) -> Mapping[str, str]:
        cache = self.files.cache
        if self.files.own_loading:
            return {}
        if cache is None:
            return dict.fromkeys(("read", "decode"), self.files.how_to_cache)
        return dict.fromkeys(("read", "decode"), cache.remedy())

    def fill(self, keys: Sequence[Any], cursor: Cursor, allocate: Allocate) -> Sequence[Column]:
        cache = None if self.files.own_loading else self.files.cache
        with cache.visit() if cache else nullcontext() as visit:
            return _Batch(self, keys, cursor, visit).fill(allocate)


def image_filler(
    files: Files, transform: Any, fuse: Callable[[Any, Kernel], Pipeline | str]
) -> Filler | str:
    """`fuse` is asked about any transform but a `Preprocess`."""
    if isinstance(kernel := choose_kernel(), str):
        return kernel
    pipeline = transform._pipeline if type(transform) is Preprocess else fuse(transform, kernel)
    if isinstance(pipeline, str):
        return pipeline
    readers_for(kernel)  # its check runs once, here, and not in every worker
    return ImageFiller(files, pipeline, kernel)


class _Sample(NamedTuple):
    at: int
    source: Source
    prepared: bool  # whether `source` has been through the pipeline's first steps
    plan: Plan


class _Batch:
    def __init__(
        self, filler: ImageFiller, keys: Sequence[Any], cursor: Cursor, visit: Visit | None
    ) -> None:
        self._files, self._pipeline, self._kernel = filler.files, filler.pipeline, filler.kernel
        self._keys = list(keys)
        self._cursor, self._watch = cursor, cursor.watch
        self._visit = visit
        self._entries = [ABSENT] * len(self._keys)
        self._plans: dict[tuple[Any, ...], Plan] = {}  # unless they are random

    def fill(self, allocate: Allocate) -> Sequence[Column]:
        files, output, count = self._files, self._pipeline.output, len(self._keys)
        # An override may refill one image object, so its pixels cannot wait for the kernel.
        limit = 0 if files.own_loading else _PIXELS_PER_CALL
        offers, own_labels = self._offers(), files.own_labels
        waiting: list[_Sample] = []
        labels, cost, out = [], 0, None
        for at, key in enumerate(self._cursor.walk(self._keys)):
            sample = self._plan(at, next(offers))
            waiting.append(sample)
            labels.append(self._own_label(key) if own_labels else files.label(key))
            if out is None:
                size = sample.plan.size
                out = allocate((count, *output.shape(size)), output.dtype)
            elif sample.plan.size != size:
                self._cursor.loading = False
                shapes = [output.shape(size)] * at + [output.shape(sample.plan.size)]
                require_same("shape", shapes, "sample[0]")
            width, height = sample.source.size
            cost += width * height * (1 if _is_lazy(sample.source) else DECODED_WEIGHT)
            if cost >= limit or len(waiting) == _IMAGES_PER_CALL or at + 1 == count:
                self._render(waiting, out)
                waiting, cost = [], 0
        if out is None:
            return [labels]  # no keys is the collation's error
        return [out, labels] if files.labelled else Sole([out])

    def _offers(self) -> Iterator[Pixels | None]:
        """For each key, what the cache or a reader has, or None if it is Pillow's turn."""
        files = self._files
        if files.own_loading:
            return repeat(None)
        paths = files.paths(self._keys)
        if self._visit is not None:
            self._watch.lap("transform")
            self._entries = self._visit.look_up(paths, files.exif, self._pipeline.signature)
            paths = [path for path, e in zip(paths, self._entries, strict=True) if not e.pixels]
            self._watch.lap("cache")
            self._watch.cached += len(self._entries) - len(paths)
        ahead = readers_for(self._kernel).read_ahead(
            paths, files.exif, _PIXELS_PER_CALL, self._watch
        )
        return (entry.pixels or next(ahead) for entry in self._entries)

    def _plan(self, at: int, offer: Pixels | None) -> _Sample:
        source, entry = offer or self._decode(at), self._entries[at]
        prepared = entry.prepared
        if entry.key and not entry.pixels:
            source, prepared = self._remember(at, source)
        kind = source.size, source.mode, prepared
        if (plan := self._plans.get(kind)) is None:
            try:
                plan = Plan(source.size, source.mode) if prepared else self._prepared(source)
                self._pipeline.vary(plan)
                self._kernel.check(source, plan)
            except Exception as error:
                self._files.blame(self._keys[at], error)
                raise
            if not self._pipeline.random:
                self._plans[kind] = plan
        return _Sample(at, source, prepared, plan)

    def _decode(self, at: int) -> Image.Image:
        self._watch.lap("transform")
        image = self._files.decode(self._keys[at])
        self._watch.lap("decode")
        return image

    def _own_label(self, key: Any) -> Any:
        self._watch.lap("transform")
        label = self._files.label(key)
        self._watch.lap("target_transform")
        return label

    def _prepared(self, source: Source) -> Plan:
        plan = Plan(source.size, source.mode)
        self._pipeline.prepare(plan)
        return plan

    def _remember(self, at: int, source: Source) -> tuple[Source, bool]:
        """Cache the image as it is or prepared, whichever is smaller."""
        assert self._visit is not None
        try:
            plan = self._prepared(source)
            self._kernel.check(source, plan)
        except Exception:
            return source, False  # `_plan` reports it
        prepared = plan.size[0] * plan.size[1] <= source.size[0] * source.size[1]
        plan = plan if prepared else Plan(source.size, source.mode)
        if not self._visit.has_room(plan.size, source.mode):
            return source, False
        self._watch.lap("transform")
        pixels = self._kernel.carry_out(source, plan)
        self._watch.lap("decode")
        if pixels is None:
            return self._remember(at, self._decode(at))
        self._store(self._entries[at], pixels, prepared)
        return pixels, prepared

    def _store(self, entry: Entry, pixels: Pixels, prepared: bool) -> None:
        assert self._visit is not None
        self._visit.store(entry, pixels, prepared)
        self._watch.lap("cache")

    def _render(self, samples: list[_Sample], out: NDArray[Any]) -> None:
        pictures = [self._picture(sample) for sample in samples]
        while samples:
            done, reading = self._kernel.render(self._pipeline.output, pictures, out, samples[0].at)
            self._watch.lap("transform")
            lazy = [sample.at for sample in samples if _is_lazy(sample.source)]
            decoding = any(not self._entries[at].pixels for at in lazy)
            self._watch.move(reading, "transform", "decode" if decoding else "cache")
            samples, pictures = samples[done:], pictures[done:]
            if samples:
                samples[0] = self._from_pillow(samples[0])
                pictures[0] = self._picture(samples[0])

    def _picture(self, sample: _Sample) -> Picture:
        picture = self._kernel.last_pass(sample.source, sample.plan)
        return picture or self._picture(self._from_pillow(sample))

    def _from_pillow(self, sample: _Sample) -> _Sample:
        """The same sample, after a flaw has shown in its file or its cached pixels."""
        at, entry = sample.at, self._entries[sample.at]
        key = self._cursor.key = self._keys[at]
        source: Source | None = self._decode(at)
        assert source is not None
        if sample.prepared or entry.pixels:
            plan = self._prepared(source) if sample.prepared else Plan(source.size, source.mode)
            source = self._kernel.carry_out(source, plan)
            assert source is not None
            self._watch.cached -= 1
            self._store(entry, source, sample.prepared)
        if source.size != sample.source.size:
            error = OSError("the file changed while it was being read")
            self._files.blame(key, error)
            raise error
        self._cursor.key = self._keys[self._cursor.offset]
        return sample._replace(source=source)


def _is_lazy(source: Source) -> bool:
    return isinstance(source, Pixels) and not isinstance(source.data, bytes)
