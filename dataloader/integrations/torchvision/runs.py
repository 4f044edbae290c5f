"""Finding the runs of a transform's steps that can be fused, when others have to run as written."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataloader.integrations.torchvision import stock
from dataloader.integrations.torchvision.erasing import ERASERS
from dataloader.integrations.torchvision.fuse import CHANGED_DEFAULTS, explain
from dataloader.integrations.torchvision.registry import TRANSLATORS
from dataloader.integrations.torchvision.steps import FixedStep, FusedPipeline, Step, global_draws
from dataloader.integrations.torchvision.tensors import CONVERSIONS, GEOMETRY, ON_TENSORS, VALUES
from dataloader.integrations.torchvision.translate import (
    Refusal,
    has_stock_defaults,
    translate_ending,
    translate_step,
)
from dataloader.sampling.generators import get_states, global_generators, set_states
from dataloader.vision.fusion import Run, Translation, fuse
from dataloader.vision.kernel import Form, Kernel
from dataloader.vision.lazy.pending import LARGE_PIXELS
from dataloader.vision.plan import Plan

_LIGHT = (*GEOMETRY, "RandomVerticalFlip", "Pad", "RandomGrayscale", "timm.ResizeKeepRatio")


def knows(transform: Any) -> bool:
    """A lone crop, resize or flip gains all that it can from a lazy image."""
    name = stock.name_of(transform)
    return name in CONVERSIONS or (name in TRANSLATORS and name not in GEOMETRY)


def covered_by(transform: Any) -> Iterator[Any]:
    for part in stock.parts_of(transform) or ():
        yield from stock.within(part)


def translate_runs(transform: Any, kernel: Kernel) -> Translation:
    # Steps that run as written may change as they like.
    known = (*TRANSLATORS, *ON_TENSORS)
    watched = [each for each in stock.within(transform) if stock.name_of(each) in known]
    watched += [held for each in watched for held in vars(each).get("_modules", {}).values()]
    watched += set(map(type, watched))
    if not has_stock_defaults():
        return Translation(watched, obstacle=CHANGED_DEFAULTS)
    placed = list(stock.placed(transform))
    flat = [step for step, _ in placed]
    runs, refusals = _find_runs(flat)
    steps = [_with_fused_parts(each) if at not in runs else each for at, each in enumerate(flat)]
    has_fused_parts = any(a is not b for a, b in zip(steps, flat, strict=True))
    if not (runs or has_fused_parts):
        steps = []
    # A step that is the whole transform would call its own fused form.
    steps = [copy.copy(each) if each is transform else each for each in steps]
    return Translation(
        watched,
        steps,
        [place for _, place in placed],
        runs,
        _among_others(transform, flat),
        obstacle=explain(refusals[0], flat).reason if refusals else "",
        turned_off=frozenset(each.turned_off for each in refusals if each.turned_off),
        has_fused_parts=has_fused_parts,
    )


def _find_runs(flat: Sequence[Any]) -> tuple[dict[int, Run], list[Refusal]]:
    """Find the longest run from each step on, as an earlier one may be what makes the RGB image."""
    runs: dict[int, Run] = {}
    refusals: list[Refusal] = []
    waiting: list[Step] = []

    def close(at: int, end: int, last: Sequence[Step] = (), form: Form | None = None) -> None:
        for start in range(len(waiting) + (form is not None)):
            steps = (*waiting[start:], *last)
            first = at - len(waiting) + start
            is_light = all(map(_is_light, flat[first:end]))
            runs[first] = _run(end, steps, form, first < at)._replace(is_light=is_light)
        waiting.clear()

    at, is_tensor = 0, False
    while at < len(flat):
        name, end = stock.name_of(flat[at]), at + 1
        if name in CONVERSIONS:
            end, ending, refusal = _longest_ending(flat, at)
            if refusal is not None:
                refusals.append(refusal)
            if ending is None:
                close(at, at)
            else:
                close(at, end, ending.steps, ending.form)
            is_tensor = True
        elif is_tensor and (name in ON_TENSORS or name in TRANSLATORS):
            refusals.append(Refusal(flat[at], "works on a tensor", None))
        elif isinstance(step := translate_step(flat[at]), Refusal):
            refusals.append(step)
            close(at, at)
            is_tensor = False  # Any other step may make an image again.
        else:
            waiting.append(step)
        at = end
    close(at, at)
    return runs, refusals


def _longest_ending(
    flat: Sequence[Any], at: int
) -> tuple[int, FusedPipeline | None, Refusal | None]:
    """Return the end of what can be fused from a conversion on, that, and why it is no longer."""
    refusal = None
    for end in range(_reach(flat, at, (*VALUES, *ERASERS)), at, -1):
        if not isinstance(ending := translate_ending(flat[at:end]), Refusal):
            return end, ending, refusal
        refusal = ending  # The shortest ending that fails shows which step is at fault.
    return at + 1, None, refusal


def _is_light(transform: Any) -> bool:
    """Whether it is cheap on a small image, which a step that makes a large one is not."""
    if stock.name_of(transform) not in _LIGHT:
        return False
    size = getattr(transform, "size", None)
    return size is None or int(np.max(size)) ** 2 < LARGE_PIXELS


def _reach(flat: Sequence[Any], start: int, names: Sequence[str]) -> int:
    others = (at for at in range(start, len(flat)) if stock.name_of(flat[at]) not in names)
    return next(others, len(flat))


def _run(end: int, steps: Sequence[Step], form: Form | None, draws_first: bool) -> Run:
    generators = {}
    if not all(isinstance(step, FixedStep) for step in steps):
        generators = global_generators({"torch"}.union(*(step.generators for step in steps)))
    return Run(end, partial(_add_to, steps, generators), form, draws_first)


def _add_to(steps: Sequence[Step], generators: dict[str, Any], plan: Plan) -> bool:
    if not has_stock_defaults():
        return False
    states, draws = get_states(generators), global_draws()
    try:
        for step in steps:
            step(plan, draws)
    except Exception:  # Run as written, the step raises its own error after its own draws.
        set_states(generators, states)
        return False
    return True


class _FusedParts(Sequence[Any]):
    """A view of a container's own list, since one of its parts may replace another."""

    def __init__(self, parts: Sequence[Any], fused: dict[int, Any]) -> None:
        self._parts, self._fused = parts, fused

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._fused.get(id(part := self._parts[index]), part)


def _with_fused_parts(transform: Any) -> Any:
    """A container with an unknown part makes its own draws, and calls the others' fused forms."""
    parts = stock.parts_of(transform) if stock.name_of(transform) in stock.CONTAINERS else None
    fused = {
        id(part): faster
        for part in filter(callable, parts or ())
        if (faster := fuse(part)) is not part
    }
    if not fused:
        return transform
    vars(stand_in := copy.copy(transform))["transforms"] = _FusedParts(transform.transforms, fused)
    return stand_in


def _among_others(transform: Any, flat: Sequence[Any]) -> tuple[int, Run] | None:
    """From `ToImage` on, v2's steps treat an image alike whatever comes with it."""
    at = next((at for at, each in enumerate(flat) if stock.name_of(each) == "ToImage"), None)
    if at is None:
        return None
    values = flat[at : _reach(flat, at, ("ToImage", "ToDtype", "Normalize"))]
    for steps in (values, values[:1]):
        if all(map(stock.is_v2, (transform, *steps))):
            ending = translate_ending(steps)
            if not isinstance(ending, Refusal):
                return at, _run(at + len(steps), (), ending.form, draws_first=False)
    return None
