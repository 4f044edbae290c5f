"""Calling a translated transform: each run in one pass, and the other steps as written."""

from collections.abc import Callable, Iterable
from typing import Any

from PIL import Image

from dataloader.core.steps import FUSED, timed_as
from dataloader.core.tally import image_counts
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.driver import Run, Translation
from dataloader.fusion.sample import SampleRenderer, image_after
from dataloader.fusion.snapshot import TransformSnapshot
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LARGE_PIXELS, require_sound
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.plan import Plan


def call_alone(found: Translation, snapshot: TransformSnapshot, value: Any) -> tuple[Any, bool]:
    """Return the result, and whether any run was fused."""
    at = 0
    is_fused = False
    while at < len(found.steps):
        is_grey = isinstance(value, Image.Image) and value.mode == "L"
        run = (found.grey_runs() if is_grey else found.runs).get(at)
        made = None if run is None or _is_passed_over(run, value) else _render(run, value)
        if run is not None and made is not None:
            value = made
            at = run.end
            is_fused = True
            continue
        value = found.steps[at](value)
        at += 1
        # A step may change or replace a later one.
        if at < len(found.steps) and not snapshot.holds():
            for step in found.written_after(at - 1):
                value = step(value)
            break
    return value, is_fused


def call_among_others(
    found: Translation, snapshot: TransformSnapshot, start: int, run: Run, inputs: tuple[Any, ...]
) -> tuple[Any, bool]:
    def apply(steps: Iterable[Callable[..., Any]], values: tuple[Any, ...]) -> tuple[Any, ...]:
        for step in steps:
            values = step(*values)
        return values

    if start:
        image_counts().note("with a mask or boxes beside the image, its first steps run as written")
    for at in range(start):
        inputs = found.steps[at](*inputs)
        if not snapshot.holds():
            return apply(found.written_after(at), inputs), False
    made = _render(run, inputs[0])
    if made is None:
        return apply(found.written_after(start), found.steps[start](*inputs)), False
    # The steps may have work to do on a mask or boxes, and need an image beside those.
    _, *others = apply(found.steps[start : run.end], (Image.new("RGB", (1, 1)), *inputs[1:]))
    return apply(found.written_after(run.end - 1), (made, *others)), True


def _is_passed_over(run: Run, image: Any) -> bool:
    if not isinstance(image, Image.Image):
        return False
    # An unread file may be damaged, and has to raise between the same two random draws as ever.
    if run.draws_first and vars(image).get("tile"):
        return True
    return run.is_light and image.width * image.height < LARGE_PIXELS


@timed_as(FUSED)
def _render(run: Run, image: Any) -> Any:
    """Return None if the steps have to run as they are written."""
    kernel = _refuse_image(run, image) or find_kernel()
    if isinstance(kernel, Unsupported):
        image_counts().note(kernel.reason)
        return None
    require_sound(image)
    made = None if 0 in image.size else _run_on(image, run, kernel)
    if made is None:
        image_counts().note(f"the transform does not suit an image of size {image.size}")
    return made


def _refuse_image(run: Run, image: Any) -> Unsupported | None:
    if not (isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")):
        given = f"a {type(image).__name__}, and not one of Pillow's images"
    elif image.mode != run.mode:
        given = f"an image of mode {image.mode}, and not RGB or L"
    elif run.form is None and "transparency" in image.info:
        given = "an image with a transparent colour"
    else:
        return None
    return Unsupported(f"the transform is given {given}")


def _run_on(image: Image.Image, run: Run, kernel: Kernel) -> Any:
    if run.form is None:
        plan = Plan(image.size, image.mode)
        return image_after(plan, image, kernel) if run.add_to(plan) else None
    renderer = SampleRenderer(image)
    if not run.add_to(renderer.plan):
        return None
    return run.form.wrap(renderer.render(kernel, run.form.output))
