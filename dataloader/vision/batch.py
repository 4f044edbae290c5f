"""The tuned path: from files to a batch, with two calls into C."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, groupby, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.dataset import (
    Allocate,
    Column,
    Levels,
    SampleLoader,
    SingleColumn,
    Unsupported,
)
from dataloader.core.errors import require_same
from dataloader.core.steps import DECODE
from dataloader.sampling.context import SampleContext
from dataloader.vision.fusion import as_written
from dataloader.vision.kernel import (
    Kernel,
    Output,
    Picture,
    Pipeline,
    Readers,
    native,
    take_seconds,
    with_image,
)
from dataloader.vision.ops import Size
from dataloader.vision.part import ImageFiles, ImagePart, Layouts, PartReader
from dataloader.vision.plan import Plan
from dataloader.vision.preprocess import Preprocess
from dataloader.vision.trials import choose_kernel, choose_readers

# Each call hands the GIL over, so most batches are opened in one and rendered in another.
_BYTES_PER_CALL = 16 << 20
# This many pixels from Pillow are rendered at once, while they are still in the CPU cache.
_DECODED_PIXELS = 128_000


@dataclass(frozen=True)
class ImageBatchLoader(SampleLoader):
    parts: Mapping[int, ImagePart]  # Their pipelines all have the same output.
    kernel: Kernel
    readers: Readers
    # In a concatenation, this gives a key's part and its key there.
    locate: Callable[[Any], tuple[int, Any]] | None = None

    @property
    def description(self) -> str:
        kernel = f"C kernel, {native.VECTORS if self.kernel.vector else 'portable'}"
        missing = self.readers.no_png, self.readers.no_jpeg
        return "; ".join([kernel, *(each.reason for each in missing if each)])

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

    def split(self, keys: list[Any]) -> list[tuple[int, list[Any]]]:
        """Cut the keys into runs of one part each. A run has the part, and the keys there."""
        if self.locate is None:
            return [(0, keys)]
        runs = groupby(map(self.locate, keys), itemgetter(0))
        return [(part, [key for _, key in run]) for part, run in runs]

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
    part = ImagePart(files, pipeline, Layouts(pipeline, kernel))
    return ImageBatchLoader({0: part}, kernel, choose_readers(kernel))


class _Batch:
    """Has many files opened in one call, plans their images, and has them rendered in another."""

    def __init__(
        self,
        loader: ImageBatchLoader,
        keys: Sequence[Any],
        context: SampleContext,
        sessions: ExitStack,
    ) -> None:
        self._kernel, self._keys = loader.kernel, list(keys)
        self._context, self._watch = context, context.watch
        # Each place in the batch has a reader, its place among that one's keys, and how many keys
        # from there on are that reader's.
        self._places: list[tuple[PartReader, int, int]] = []
        readers: dict[int, PartReader] = {}
        for part, own in loader.split(self._keys):
            if (reader := readers.get(part)) is None:
                reader = PartReader(loader.parts[part], loader.kernel, loader.readers, context)
                readers[part] = reader
            self._places += zip(repeat(reader), count(len(reader.keys)), range(len(own), 0, -1))
            reader.keys += own
        self._readers = list(readers.values())
        for reader in self._readers:
            reader.open(sessions)
        self._labels: list[Any] = []
        # These pictures are still to be rendered, and `_done` have come before them.
        self._waiting: list[Picture] = []
        self._done = self._opened_bytes = self._decoded_pixels = 0

    def load(self, allocate: Allocate) -> Sequence[Column]:
        if not self._keys:
            return [[]]  # The collation reports a batch without keys.
        context, output = self._context, self._places[0][0].pipeline.output
        as_levels = context.wants_levels and output.dtype.itemsize > 1
        written = output.of_levels() if as_levels else output
        out: Any = None
        patches: list[tuple[Any, NDArray[Any]]] = []
        sizes: list[Size] = []
        while (at := len(sizes)) < len(self._keys):
            part, number, run = self._places[at]
            is_full = self._opened_bytes >= _BYTES_PER_CALL and not part.has_opened(number)
            if is_full or self._decoded_pixels >= _DECODED_PIXELS:
                self._render(written, out, self._done)
            if not (added := self._plan_many(part, number, run)):
                context.begin_sample(self._keys[at])
                plan = self._plan(part, number)
                patches += (((at, *where), values) for where, values in output.patches(plan))
                added = [plan.size]
            context.end_samples(len(added))
            sizes += added
            if added.count(sizes[0]) != len(added):
                require_same("shape", list(map(output.shape, sizes)), "sample[0]")
            if out is None:
                out = allocate((len(self._keys), *output.shape(sizes[0])), written.dtype)
        self._render(written, out, self._done)
        if as_levels:
            out = Levels(out, output.values(), output.planar, patches)
        else:
            for where, values in patches:
                out[where] = values
        return [out, *others] if (others := self._other_columns()) else SingleColumn([out])

    def load_samples(self) -> list[Any]:
        images = []
        for at, _ in enumerate(self._context.walk(self._keys)):
            part, number, _ = self._places[at]
            plan, form = self._plan(part, number), part.pipeline.form
            assert form is not None
            out = np.empty(form.output.shape(plan.size), form.output.dtype)
            self._render(form.output, out[None], 0)
            form.output.patch(out, plan)
            images.append(form.wrap(out))
        others = self._other_columns() if images else []
        return list(zip(images, *others, strict=True)) if others else images

    def _other_columns(self) -> list[list[Any]]:
        columns = [self._labels] if self._labels else []
        for name in self._readers[0].files.extras:
            values = {part: part.files.extras[name](part.keys) for part in self._readers}
            columns.append([values[part][number] for part, number, _ in self._places])
        return columns

    def _plan_many(self, part: PartReader, number: int, most: int) -> list[Size]:
        """Add as many samples as need no Python of their own, and return their sizes."""
        self._opened_bytes += part.open_up_to(number, _BYTES_PER_CALL)
        pictures = part.plan_many(number, most)
        self._waiting += pictures
        if part.labels is not None:
            self._labels += part.labels[number : number + len(pictures)]
        return [layout[-1] for _, layout in pictures]

    def _plan(self, part: PartReader, number: int) -> Plan:
        """Add one sample's picture to those that wait, and its label to the others."""
        self._opened_bytes += part.open_up_to(number, _BYTES_PER_CALL)
        opened = part.take(number)
        image, plan = part.plan(number, opened)
        if part.files.label is not None:
            self._labels.append(part.label(number, image.size, plan))
        while (picture := self._kernel.last_pass(image, plan)) is None:
            image = part.load_again(number, image.size)
        self._waiting.append(picture)
        memory, ((width, height), *_) = picture
        if opened is None or memory is not opened.data:
            # An override may refill one image object, so its pixels cannot wait for the kernel.
            self._decoded_pixels += _DECODED_PIXELS if part.files.own_loading else width * height
        return plan

    def _render(self, output: Output, out: NDArray[Any], slot: int) -> None:
        context, waiting = self._context, self._waiting
        places = self._places[self._done : self._done + len(waiting)]
        is_cached = all(part.entries[number].pixels for part, number, _ in places)
        take_seconds()
        while waiting:
            context.check_cancelled()
            done, is_flawed, reading = self._kernel.render(output, waiting, out, slot)
            self._watch.lap("transform")
            self._watch.move(reading, "transform", "cache" if is_cached else "decode")
            self._watch.images.transformed += done
            self._watch.images.fused += done
            del waiting[:done]
            self._done, slot = self._done + done, slot + done
            if is_flawed:
                part, number, _ = self._places[self._done]
                _, layout = waiting[0]
                with context.blaming(self._keys[self._done]):
                    image = part.load_again(number, layout[0])
                waiting[0] = with_image(layout, image)
        for step, seconds in take_seconds().items():
            if step != DECODE:
                self._watch.steps[step] = self._watch.steps.get(step, 0.0) + seconds
        self._opened_bytes = self._decoded_pixels = 0
