"""Where Lightning's way of resuming differs from a plain loop's. This imports none of it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

from dataloader._imports import is_library_module
from dataloader.core.errors import warn
from dataloader.engine.base import BaseLoader
from dataloader.sampling.checkpoint import Checkpoint

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_KEPT = "_loader_lightning_state"  # A loader keeps its loaded state under this name.


def is_lightning(frame: FrameType) -> bool:
    return _module(frame).startswith(_PACKAGES)


def is_asking(caller: FrameType) -> bool:
    """Whether Lightning saves or loads the state, perhaps through a subclass's own method."""

    def handles_states(frame: FrameType) -> bool:
        if frame.f_code is _hand_back.__code__:
            return True
        return frame.f_code.co_name in ("_state_dicts", "_load_state_dicts") and is_lightning(frame)

    return is_lightning(caller) or _caller(handles_states) is not None


def save(state_dict: dict[str, Any]) -> dict[str, Any]:
    """If a loader has no length, Lightning reads all of them one batch ahead of the step."""
    frame = _caller(_is_loop)
    fetcher: Any = frame and getattr(frame.f_locals.get("self"), "_data_fetcher", None)
    if getattr(fetcher, "batches", None):
        if not _saves_weights_only():
            warn(
                "Lightning has read a batch ahead, because a training loader has no length. A run "
                "resumed from this checkpoint will miss that batch, or start the data again if it "
                "uses estimated_stepping_batches. Give the iterable dataset or the sampler a "
                "__len__"
            )
    elif getattr(fetcher, "done", False) and fetcher.length is None:
        # It has found the epoch's end, and will drop the loaders that still have batches.
        return _ended(Checkpoint.from_dict(state_dict)).to_dict()
    return state_dict


def load(loader: BaseLoader, state_dict: dict[str, Any]) -> None:
    """Whether Lightning is between epochs shows only at the first batch, so the state is kept."""
    state = vars(loader)[_KEPT] = Checkpoint.from_dict(state_dict)
    _resume(loader, state, between=state.complete)


def catch_up() -> None:
    """Before a first batch, put every training loader where its state says.

    Lightning keeps the states back between epochs, and after `estimated_stepping_batches`. And it
    tells each loader its own epoch, which a shorter one that it has cycled is ahead of.
    """
    if not any(name in sys.modules for name in _PACKAGES) or (found := _fetching_trainer()) is None:
        return
    trainer, between = found
    loop = trainer.fit_loop
    loaders = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    withheld, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
    for at, loader in enumerate(loaders):
        if not isinstance(loader, BaseLoader):
            continue
        if _KEPT not in vars(loader) and len(withheld) == len(loaders):
            _hand_back(loader, withheld[at])
        if (state := vars(loader).pop(_KEPT, None)) is not None:
            ahead = not between and state.epoch != trainer.current_epoch
            if ahead or (state.running and between != state.complete):
                _resume(loader, state, between)
        # Loading the state has set the samplers' epoch, so Lightning's has to be set once more.
        # That is left out while Lightning reads ahead, because its count is then not yet right.
        if between and (state is not None or withheld) and loop._data_fetcher.length is not None:
            inner: Any = getattr(loader.batch_sampler, "sampler", None)
            for sampler in (loader.sampler, inner):
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(trainer.current_epoch)


def _hand_back(loader: BaseLoader, state_dict: dict[str, Any]) -> None:
    """A subclass may have saved the state inside one of its own, and only it can unpack that."""
    is_overridden = not is_library_module(type(loader).load_state_dict.__module__)
    if is_overridden or "version" in state_dict:
        loader.load_state_dict(state_dict)


def _resume(loader: BaseLoader, state: Checkpoint, between: bool) -> None:
    """After an epoch's last batch, a plain loop asks for the rest of that epoch. Lightning asks
    for the next, and would count the empty rest as it."""
    loader._loader_resume(_ended(state) if between else state, by_trainer=True)


def _ended(state: Checkpoint) -> Checkpoint:
    if not state.running:
        return state
    workers = [] if state.signature["stream"] else state.workers
    return replace(state, running=False, epoch=state.epoch + 1, workers=workers)


def _fetching_trainer() -> tuple[Any, bool] | None:
    """Find the trainer whose training loop is asking for a batch, and whether an epoch begins."""
    if (frame := _caller(_is_loop)) is None:
        return None
    place = _module(frame).rpartition(".")[2], frame.f_code.co_name
    if place not in (("training_epoch_loop", "advance"), ("fit_loop", "setup_data")):
        return None
    trainer = frame.f_locals["self"].trainer
    if not hasattr(loop := trainer.fit_loop, "_combined_loader_states_to_load"):
        return None
    if place[1] == "setup_data":  # It reads a loader without a length one batch ahead.
        withheld = loop._combined_loader_states_to_load and not loop.restarting
        return (trainer, True) if withheld else None
    if loop._data_fetcher.length is None:
        return None
    return trainer, not loop.epoch_loop.batch_progress.current.ready


def _saves_weights_only() -> bool:
    """Lightning asks for the state even then, though no run can resume from the file."""
    frame = _caller(lambda each: is_lightning(each) and each.f_code.co_name == "dump_checkpoint")
    return frame is not None and bool(frame.f_locals.get("weights_only"))


def _caller(wanted: Callable[[FrameType], bool]) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not wanted(frame):
        frame = frame.f_back
    return frame


def _is_loop(frame: FrameType) -> bool:
    module = _module(frame)
    return is_lightning(frame) and ".loops." in module and not module.endswith(".fetchers")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
