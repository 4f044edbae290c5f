"""An image without pixels, which shows what another library's code does to one.

That code then works out its own matrices and tables, in whichever way its release does.
"""

from collections.abc import Callable
from typing import Any, NoReturn, cast

from PIL import Image

from dataloader.core.sizes import Size
from dataloader.fusion.lazy.image import lazy_image
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.geometry import Crop
from dataloader.pixels.plan import Plan

_BLANK = Image.Image()


def tracer(plan: Plan) -> Image.Image:
    """Return an RGB image of the plan's size. What is done to it is added to the plan."""
    return lazy_image(_BLANK, cast(Any, _Trace(plan)), "RGB")


def traced(function: Callable[[Any], Any], size: Size = (1, 1)) -> list[Operation]:
    """Return what a function that draws nothing does to an image of this size."""
    plan = Plan(size, "RGB")
    function(tracer(plan))
    return plan.operations


class _Trace:
    """It takes the place of a lazy image's `Pending`."""

    mode = "RGB"
    uses = 0

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def size(self) -> Size:
        return self._plan.size

    def then(self, operation: Operation | None) -> "_Trace":
        # A copy has to show too, since someone may go on to draw on the result.
        self._plan.add(operation or Crop((0, 0, *self.size)))
        return self

    def compute(self, *_: Any) -> NoReturn:
        raise ValueError(f"the step's arguments do not suit an image of size {self.size}")

    image = compute
