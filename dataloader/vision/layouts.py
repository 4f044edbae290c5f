"""Planning the fixed steps once for each size of image, and not for each image."""

from typing import Any, NamedTuple

from dataloader.core.sizes import Size
from dataloader.pixels.kernel import Kernel, PassLayout, layout_of
from dataloader.pixels.pipeline import Pipeline
from dataloader.pixels.plan import Plan

_MOST_LAYOUTS = 4096


class ImageKind(NamedTuple):
    """All that the fixed steps' plan depends on."""

    size: Size
    mode: str
    is_prepared: bool = False  # If so, the image has been through those steps already.


class Layouts(dict[tuple[Any, ...], PassLayout | None]):
    """The pass that a pipeline makes before any random step, or None if it needs more than a view.

    A key has the first fields of an `ImageKind`. A plain tuple is quicker to make for each image.
    """

    def __init__(self, pipeline: Pipeline, kernel: Kernel) -> None:
        self._pipeline = pipeline
        self._kernel = kernel

    def __missing__(self, key: tuple[Any, ...]) -> PassLayout | None:
        kind = ImageKind(*key)
        try:
            plan = Plan(kind.size, kind.mode)
            if not kind.is_prepared:
                self._pipeline.apply_fixed(plan)
            if not self._pipeline.is_random:
                self._pipeline.apply_random(plan)
            self._kernel.check(kind.size, plan)
        except Exception:
            return None  # The image's own plan will meet the same error, and report it.
        if len(self) >= _MOST_LAYOUTS:
            self.clear()
        layout = None if plan.earlier or plan.effects else layout_of(kind.size, plan)
        self[key] = layout
        return layout
