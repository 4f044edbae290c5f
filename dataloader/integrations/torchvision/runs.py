"""Finding the steps of a `Compose` that can be fused, when others have to run as written."""

from functools import partial
from typing import Any

import torch

from dataloader.core.dataset import Unsupported
from dataloader.integrations.torchvision.fuse import fuse_steps, has_stock_defaults
from dataloader.integrations.torchvision.steps import FusedPipeline, global_draws
from dataloader.integrations.torchvision.translate import (
    CONVERSIONS,
    GEOMETRY,
    VALUES,
    flatten,
    is_altered,
    stock_name,
    within,
)
from dataloader.vision.fusion import Run, Translation
from dataloader.vision.kernel import Kernel, Plan

_WATCHED = ("Compose", *GEOMETRY, *VALUES)


def translate_runs(transform: Any, kernel: Kernel) -> Translation:
    steps = flatten(transform)
    stock = [None if (s := stock_name(step)) is None or is_altered(step) else s for step in steps]
    names = [each and each[0] for each in stock]
    whole = fuse_steps(steps, kernel)
    obstacle = whole.reason if isinstance(whole, Unsupported) else ""
    if not isinstance(whole, Unsupported) and whole.form is None:
        obstacle = "the transform crops, resizes or flips after ToTensor or ToImage"
    # Steps that run as written may change as they like.
    watched = [each for each in within(transform) if (stock_name(each) or "_")[0] in _WATCHED]
    lists = (vars(each).get("transforms", ()) for each in watched)
    at = next((at for at, name in enumerate(names) if name in CONVERSIONS), None)
    if at is None or not all(type(each) in (list, tuple) for each in lists):
        return Translation((), watched, None, None, obstacle)

    def reach(direction: int, kinds: tuple[str, ...]) -> int:
        last = at
        while 0 <= last + direction < len(steps) and names[last + direction] in kinds:
            last += direction
        return last

    def first_run(*spans: tuple[int, int]) -> Run | None:
        for start, end in dict.fromkeys(spans):
            fused = fuse_steps(steps[start:end], kernel)
            if not isinstance(fused, Unsupported) and fused.form is not None:
                return Run(start, end, partial(_add_to, fused), fused.form)
        return None

    start, values_end = reach(-1, GEOMETRY), reach(1, VALUES) + 1
    longest = first_run((start, values_end), (at, values_end), (at, at + 1))
    values = first_run((at, values_end), (at, at + 1))
    is_v2 = [
        each is not None and each[1] for each in (stock_name(transform), *stock[at:values_end])
    ]
    takes_several = all(is_v2) and names[at] == "ToImage"
    return Translation(steps, watched, longest, values, obstacle, takes_several)


def _add_to(fused: FusedPipeline, plan: Plan) -> bool:
    if not has_stock_defaults():
        return False
    state = torch.get_rng_state() if fused.is_random else None
    try:
        fused.apply_fixed(plan)
        fused.apply_random(plan, global_draws())
    except ValueError:  # Run as written, the step raises its own error after its own draws.
        if state is not None:
            torch.set_rng_state(state)
        return False
    return True
