"""Refusing a torchvision pipeline that would run without an error, but not as it was meant."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from dataloader.core.references import attributes
from dataloader.fusion.fuser import as_written
from dataloader.vision.preprocessing.transform import Preprocess

_TAKE_CHANNELS_LAST = ("ToImage", "ToTensor", "ToPILImage")
_LEAVE_ARRAYS = ("Identity", "ToPureTensor")
_RUN_SOME_STEPS = ("RandomApply", "RandomChoice", "RandomOrder")


def check_held_transforms(datasets: Iterable[Any]) -> None:
    for dataset in datasets:
        for value in list(attributes(dataset).values()):
            check_steps_after_preprocess(value)


def check_steps_after_preprocess(transform: Any) -> None:
    steps = list(_steps_of(as_written(transform)))
    for at, first in enumerate(steps):
        if issubclass(type(first), Preprocess) and type(first).__call__ is Preprocess.__call__:
            _check_first_of(steps[at + 1 :], first)


def begins_with_preprocess(transform: Any) -> bool:
    first = next(_steps_of(as_written(transform)), None)
    return isinstance(first, Preprocess) and type(first).__call__ is Preprocess.__call__


def _check_first_of(steps: list[Any], before: Preprocess) -> None:
    """Only the first step that changes the array is sure to get one."""
    step = next((step for step in steps if _name_of(step) not in _LEAVE_ARRAYS), None)
    if _name_of(step) in _RUN_SOME_STEPS:
        choices = [list(_steps_of(part)) for part in getattr(step, "transforms", ())]
        is_in_order = _name_of(step) == "RandomApply"
        for choice in [list(chain.from_iterable(choices))] if is_in_order else choices:
            _check_first_of(choice, before)
    elif problem := _problem(before, _name_of(step)):
        raise ValueError(problem)


def _problem(first: Preprocess, name: str | None) -> str | None:
    if name in _TAKE_CHANNELS_LAST and first._pipeline.output.planar:
        return (
            f"{name} follows a Preprocess and scrambles its axes, because it takes the array for "
            "height x width x channels. Leave it out, as the loader makes a tensor of the array, "
            "or give the Preprocess layout='hwc'"
        )
    if name is None or name in (*_TAKE_CHANNELS_LAST, "Lambda"):
        return None
    cure = "give the Preprocess mean= and std=" if name == "Normalize" else "put it first"
    return (
        f"{name} follows a Preprocess, and does nothing to the NumPy array that it gets, or fails "
        f"on it. Put torch.from_numpy between them, or {cure}"
    )


def _steps_of(transform: Any) -> Iterator[Any]:
    parts = vars(transform).get("transforms") if _name_of(transform) == "Compose" else None
    if isinstance(parts, list | tuple):
        for part in parts:
            yield from _steps_of(part)
    else:
        yield transform


def _name_of(step: Any) -> str | None:
    kind = type(step)
    return kind.__name__ if str(kind.__module__).startswith("torchvision.transforms.") else None
