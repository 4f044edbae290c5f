"""The tuned path: a batch loader for one or several datasets of image files."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from dataloader.core.batch_loader import Allocate, Column, SampleLoader
from dataloader.core.context import SampleContext
from dataloader.core.extension import native
from dataloader.core.tally import timing
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.fuser import as_written
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.pipeline import Pipeline
from dataloader.vision.batch_builder import BatchBuilder, KeyRun
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.layouts import Layouts
from dataloader.vision.part import ImagePart
from dataloader.vision.preprocessing.transform import Preprocess


@dataclass(frozen=True)
class ImageBatchLoader(SampleLoader):
    parts: Mapping[int, ImagePart]  # Their pipelines all have the same output.
    kernel: Kernel
    # In a concatenation, this gives a key's part and its key there.
    locate: Callable[[Any], tuple[int, Any]] | None = None

    @property
    def description(self) -> str:
        kernel = f"C kernel, {native.VECTORS[self.kernel.vector]}"
        refusals = decoder_for(self.kernel).refusals.values()
        return "; ".join([kernel, *(each.reason for each in refusals)])

    @property
    def library_only(self) -> bool:
        if any(part.pipeline.uses_globals for part in self.parts.values()):
            return False
        files = (part.files() for part in self.parts.values())
        return not any(each.own_loading or each.target_transform is not None for each in files)

    @property
    def has_samples(self) -> bool:
        return all(part.pipeline.form for part in self.parts.values())

    @property
    def cache_remedy(self) -> str | None:
        files = next(iter(self.parts.values())).files()
        if files.is_in_memory:
            return ""
        return None if files.cache is None else files.cache.remedy()

    def _runs(self, keys: Sequence[Any]) -> list[KeyRun]:
        if self.locate is None:
            return [KeyRun(self.parts[0], list(keys))]
        runs = groupby(map(self.locate, keys), itemgetter(0))
        return [KeyRun(self.parts[part], [key for _, key in run]) for part, run in runs]

    def load(
        self, keys: Sequence[Any], context: SampleContext, allocate: Allocate, wants_levels: bool
    ) -> Sequence[Column]:
        with timing("transform"), ExitStack() as sessions:
            return self._builder(keys, context, sessions).load(allocate, wants_levels)

    def load_samples(self, keys: Sequence[Any], context: SampleContext) -> list[Any]:
        with timing("transform"), ExitStack() as sessions:
            return self._builder(keys, context, sessions).load_samples()

    def _builder(
        self, keys: Sequence[Any], context: SampleContext, sessions: ExitStack
    ) -> BatchBuilder:
        runs = self._runs(keys)
        return BatchBuilder(keys, runs, kernel=self.kernel, context=context, sessions=sessions)


def image_batch_loader(
    files: Callable[[], ImageFiles],
    transform: Any,
    as_pipeline: Callable[[Any], Pipeline | Unsupported],
) -> ImageBatchLoader | Unsupported:
    """`as_pipeline` is asked about any transform but a `Preprocess`."""
    kernel = choose_kernel()
    if isinstance(kernel, Unsupported):
        return kernel
    transform = as_written(transform)
    pipeline = transform._pipeline if type(transform) is Preprocess else as_pipeline(transform)
    if isinstance(pipeline, Unsupported):
        return pipeline
    part = ImagePart(files, pipeline, Layouts(pipeline, kernel))
    decoder_for(kernel)  # Its trials run now, and not in each worker.
    return ImageBatchLoader(parts={0: part}, kernel=kernel)
