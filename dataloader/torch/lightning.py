"""Where Lightning's way of resuming differs from a plain loop's. It is never imported."""

import sys
from dataclasses import replace
from types import FrameType
from typing import Any

from dataloader.engine.base import BaseLoader
from dataloader.engine.checkpoint import Checkpoint

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def is_lightning(frame: FrameType) -> bool:
    return _module(frame).startswith(_PACKAGES)


def resume(loader: BaseLoader, state_dict: dict[str, Any], between: bool = False) -> None:
    """After an epoch's last batch, a plain loop asks for the rest of that epoch. Lightning asks
    for the next, and would count the empty rest as it."""
    state = Checkpoint.from_dict(state_dict)
    if state.running and (state.complete or between):
        workers = [] if state.fit["stream"] else state.workers
        state = replace(state, running=False, epoch=state.epoch + 1, workers=workers)
    loader._loader_resume(state, driven=True)


def catch_up() -> None:
    """Before a first batch, load the states that Lightning has read and not handed over.

    It keeps them back between epochs, and after `estimated_stepping_batches`.
    """
    if not any(name in sys.modules for name in _PACKAGES) or (trainer := _fetching()) is None:
        return
    loop = trainer.fit_loop
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if not states or loop._data_fetcher.length is None:  # without one, it has read ahead
        return
    loaders = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    loop._combined_loader_states_to_load = []
    if len(loaders) != len(states):
        return
    between = not loop.epoch_loop.batch_progress.current.ready
    for loader, state in zip(loaders, states, strict=True):
        if isinstance(loader, BaseLoader) and "version" in state:
            resume(loader, state, between)
            inner: Any = getattr(loader.batch_sampler, "sampler", None)
            for sampler in (loader.sampler, inner):
                if between and hasattr(sampler, "set_epoch"):  # again, after the state has
                    sampler.set_epoch(trainer.current_epoch)


def _fetching() -> Any:
    """The trainer whose training loop is asking for a batch, if one is."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = _module(frame)
        if is_lightning(frame) and ".loops." in module and not module.endswith(".fetchers"):
            asks = module.endswith(".training_epoch_loop") and frame.f_code.co_name == "advance"
            return frame.f_locals["self"].trainer if asks else None
        frame = frame.f_back
    return None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
