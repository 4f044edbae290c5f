"""What the tuned path asks of a transform."""

from collections.abc import Callable
from typing import Protocol

from dataloader.core.context import SampleContext
from dataloader.core.sizes import Size
from dataloader.pixels.kernel import PassLayout
from dataloader.pixels.output import Form, Output
from dataloader.pixels.plan import Plan


class Pipeline(Protocol):
    """A transform that says what it will do to an image before any pixel is decoded."""

    @property
    def output(self) -> Output: ...

    @property
    def form(self) -> Form | None:
        """It is None if only a whole batch can be made, because a sample's strides vary."""

    @property
    def cache_key(self) -> str:
        """This names what `apply_fixed` does. Disk caches rely on its exact words."""

    @property
    def draft(self) -> Size | None:
        """If set, a JPEG file is decoded at the smallest scale that leaves it this large."""

    @property
    def is_random(self) -> bool: ...

    @property
    def uses_globals(self) -> bool:
        """Whether it draws from the global generators, which threads would have to share."""

    def apply_fixed(self, plan: Plan) -> None:
        """Add the operations before the first random step."""

    def apply_random(self, plan: Plan) -> None:
        """Make the random choices, and add the other operations."""

    def draws_in_c(
        self, context: SampleContext
    ) -> Callable[[list[PassLayout]], list[PassLayout]] | None:
        """Return what does `apply_random` for this sample and the next, as far as it can."""
