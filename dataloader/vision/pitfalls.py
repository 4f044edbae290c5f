"""Noticing a torchvision pipeline that runs without an error, but not as its author meant."""

from collections.abc import Iterable, Iterator
from typing import Any

from dataloader.core.errors import warn
from dataloader.core.references import attributes
from dataloader.vision.fusion import as_written
from dataloader.vision.preprocess import Preprocess

_TAKE_CHANNELS_LAST = ("ToImage", "ToTensor", "ToPILImage")
_LEAVE_ARRAYS = ("Identity", "ToPureTensor")
_RUN_OTHER_CODE = ("Lambda", "RandomApply", "RandomChoice", "RandomOrder")


def warn_of_held_transforms(datasets: Iterable[Any]) -> None:
    """This library's datasets have looked at their transforms when they got them."""
    for dataset in datasets:
        if not hasattr(type(dataset), "_set_transforms"):
            warn_of_steps_after_preprocess(attributes(dataset).get("transform"))


def warn_of_steps_after_preprocess(transform: Any) -> None:
    steps = list(_steps_of(as_written(transform)))
    for at, first in enumerate(steps):
        if isinstance(first, Preprocess) and type(first).__call__ is Preprocess.__call__:
            later = [step for step in steps[at + 1 :] if _name_of(step) not in _LEAVE_ARRAYS]
            if later and (problem := _problem(first, _name_of(later[0]))):
                warn(problem)


def _problem(first: Preprocess, name: str | None) -> str | None:
    if name in _TAKE_CHANNELS_LAST and first._pipeline.output.planar:
        return (
            f"{name} follows a Preprocess and scrambles its axes, because it takes the array for "
            "height x width x channels. Leave it out, as the loader makes a tensor of the array, "
            "or give the Preprocess layout='hwc'"
        )
    if name is None or name in (*_TAKE_CHANNELS_LAST, *_RUN_OTHER_CODE):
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
