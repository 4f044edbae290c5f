"""Making one batch on the tuned path.

Each call into C hands the GIL over, and getting it back may take 5 ms. So a batch makes two long
calls: one opens its files, and one renders them. One call would not do, because how many numbers a
crop draws depends on its image's size.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.core.batch_loader import Allocate, Column, Levels, SingleColumn
from dataloader.core.cancellation import check_cancelled
from dataloader.core.context import SampleContext
from dataloader.core.errors import require_same
from dataloader.core.sizes import Size
from dataloader.core.steps import DECODE
from dataloader.core.tally import current_tally
from dataloader.pixels.kernel import Kernel, Picture, take_seconds, with_image
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.vision.part import ImagePart, PartReader

_BYTES_PER_CALL = 16 << 20
# This many pixels from Pillow are rendered at once, while they are still in the CPU cache.
_DECODED_PIXELS = 128_000


class KeyRun(NamedTuple):
    """Keys that follow each other in a batch, and belong to one dataset."""

    part: ImagePart
    keys: list[Any]


class BatchBuilder:
    """Has many files opened in one call, plans their images, and has them rendered in another."""

    def __init__(
        self,
        keys: Sequence[Any],
        runs: list[KeyRun],
        kernel: Kernel,
        context: SampleContext,
        sessions: ExitStack,
    ) -> None:
        self._keys = list(keys)
        self._kernel = kernel
        self._context = context
        self._tally = current_tally()
        # These three have an entry for each sample.
        self._readers: list[PartReader] = []
        self._numbers: list[int] = []  # This is its place among its reader's keys.
        self._run_ends: list[int] = []
        by_part: dict[int, PartReader] = {}
        for run in runs:
            if id(run.part) not in by_part:
                by_part[id(run.part)] = PartReader(run.part, kernel, context)
            self._add_run(by_part[id(run.part)], run.keys)
        self._distinct_readers = list(by_part.values())
        for reader in self._distinct_readers:
            reader.open(sessions)
        self._labels: list[Any] = []
        # These pictures are still to be rendered, and `_done` have come before them.
        self._waiting: list[Picture] = []
        self._done = 0
        self._opened_bytes = 0
        self._decoded_pixels = 0

    def load(self, allocate: Allocate, wants_levels: bool) -> Sequence[Column]:
        if not self._keys:
            return [[]]  # The collation reports a batch without keys.
        output = self._readers[0].pipeline.output
        as_levels = wants_levels and output.dtype.itemsize > 1
        written = output.of_levels() if as_levels else output
        out: Any = None
        overlays: list[tuple[Any, NDArray[Any]]] = []
        sizes: list[Size] = []
        while (at := len(sizes)) < len(self._keys):
            if self._must_render_before(at):
                self._render(written, out, self._done)
            added = self._plan_many(at)
            if not added:
                self._context.begin_sample(self._keys[at])
                plan = self._plan(at)
                overlays += (((at, *where), values) for where, values in output.overlays(plan))
                added = [plan.size]
            self._context.end_samples(len(added))
            sizes += added
            if added.count(sizes[0]) != len(added):
                require_same("shape", list(map(output.shape, sizes)), "sample[0]")
            if out is None:
                out = allocate((len(self._keys), *output.shape(sizes[0])), written.dtype)
        self._render(written, out, self._done)
        if as_levels:
            out = Levels(levels=out, table=output.values(), planar=output.planar, patches=overlays)
        else:
            for where, values in overlays:
                out[where] = values
        others = self._other_columns()
        return [out, *others] if others else SingleColumn([out])

    def load_samples(self) -> list[Any]:
        images = []
        for at, _ in enumerate(self._context.walk(self._keys)):
            plan = self._plan(at)
            form = self._readers[at].pipeline.form
            assert form is not None
            out = np.empty(form.output.shape(plan.size), form.output.dtype)
            self._render(form.output, out[None], 0)
            form.output.overlay(out, plan)
            images.append(form.wrap(out))
        others = self._other_columns() if images else []
        return list(zip(images, *others, strict=True)) if others else images

    def _add_run(self, reader: PartReader, keys: list[Any]) -> None:
        self._readers += [reader] * len(keys)
        self._numbers += range(len(reader.keys), len(reader.keys) + len(keys))
        self._run_ends += [len(self._readers)] * len(keys)
        reader.keys += keys

    def _must_render_before(self, at: int) -> bool:
        if self._decoded_pixels >= _DECODED_PIXELS:
            return True
        is_open = self._readers[at].has_opened(self._numbers[at])
        return not is_open and self._opened_bytes >= _BYTES_PER_CALL

    def _other_columns(self) -> list[list[Any]]:
        columns = [self._labels] if self._labels else []
        for name in self._readers[0].files.extras:
            values = {each: each.files.extra(name, each.keys) for each in self._distinct_readers}
            samples = zip(self._readers, self._numbers, strict=True)
            columns.append([values[reader][number] for reader, number in samples])
        return columns

    def _plan_many(self, at: int) -> list[Size]:
        """Add as many samples as need no Python of their own, and return their sizes."""
        reader = self._readers[at]
        number = self._numbers[at]
        self._opened_bytes += reader.open_up_to(number, _BYTES_PER_CALL)
        pictures = reader.plan_many(number, most=self._run_ends[at] - at)
        self._waiting += pictures
        if reader.labels is not None:
            self._labels += reader.labels[number : number + len(pictures)]
        return [layout.size for _, layout in pictures]

    def _plan(self, at: int) -> Plan:
        """Add one sample's picture to those that wait, and its label to the others."""
        reader = self._readers[at]
        number = self._numbers[at]
        self._opened_bytes += reader.open_up_to(number, _BYTES_PER_CALL)
        opened = reader.take(number)
        image, plan = reader.plan(number, opened)
        if reader.files.has_labels:
            self._labels.append(reader.label(number, image.size, plan))
        while (picture := self._kernel.last_pass(image, plan)) is None:
            image = reader.load_again(number, image.size)
        self._waiting.append(picture)
        memory, layout = picture
        if reader.files.own_loading:
            # An override may refill one image object, so its pixels cannot wait for the kernel.
            self._decoded_pixels += _DECODED_PIXELS
        elif opened is None or memory is not opened.data:
            self._decoded_pixels += math.prod(layout.source_size)
        return plan

    def _render(self, output: Output, out: NDArray[Any], slot: int) -> None:
        """The kernel decodes as it renders, and says how long that took."""
        waiting = self._waiting
        samples = range(self._done, self._done + len(waiting))
        is_cached = all(self._readers[at].entries[self._numbers[at]].pixels for at in samples)
        self._measure()
        take_seconds()
        while waiting:
            check_cancelled()
            rendered = self._kernel.render(output, waiting, out, slot)
            self._tally.watch.set_aside(
                "cache" if is_cached else "decode", rendered.decoding_seconds
            )
            self._tally.images.transformed += rendered.pictures
            self._tally.images.fused += rendered.pictures
            del waiting[: rendered.pictures]
            self._done += rendered.pictures
            slot += rendered.pictures
            if rendered.is_next_flawed:
                waiting[0] = self._from_pillow(waiting[0])
        self._note_effects()
        self._opened_bytes = 0
        self._decoded_pixels = 0

    def _measure(self) -> None:
        """One image of each call shows well enough how large a cache would be."""
        for _, layout in self._waiting[:1]:
            depth = min(layout.pixel_bytes, 3)
            self._tally.images.measured_samples += 1
            self._tally.images.measured_bytes += math.prod(layout.source_size) * depth

    def _from_pillow(self, flawed: Picture) -> Picture:
        _, layout = flawed
        at = self._done
        with self._context.blaming(self._keys[at]):
            image = self._readers[at].load_again(self._numbers[at], layout.source_size)
        return with_image(layout, image)

    def _note_effects(self) -> None:
        steps = self._tally.step_seconds
        for step, seconds in take_seconds().items():
            if step != DECODE:
                steps[step] = steps.get(step, 0.0) + seconds
