"""Where Lightning's way of resuming differs from a plain loop's. This imports none of it."""

import sys
from collections.abc import Callable
from math import inf
from types import FrameType
from typing import Any

from dataloader._imports import is_library_module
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


def is_imported() -> bool:
    return any(name in sys.modules for name in _PACKAGES)


def save(loader: BaseLoader) -> dict[str, Any]:
    """If a loader has no length, Lightning reads all of them one batch ahead of the step."""
    frame = _caller(_is_loop)
    loop: Any = frame and frame.f_locals.get("self")
    if getattr(loop, "max_batches", 0) != inf:
        return BaseLoader.state_dict(loader)
    if (fetcher := loop._data_fetcher) is None:  # The fit is over.
        is_done = loop.epoch_loop.batch_progress.is_last_batch
        is_ahead = not is_done
    else:
        is_done, is_ahead = fetcher.done, bool(getattr(fetcher, "batches", None))
    state = loader._loader_state(loader._loader_bookmark(behind=is_ahead))
    # At the epoch's end, it will drop the loaders that still have batches.
    return Checkpoint.from_dict(state).ended().to_dict() if is_done and not is_ahead else state


def before_loop(loader: BaseLoader) -> None:
    """As Lightning starts its training loaders, have it finish an epoch that was cut short.

    When `max_steps` or an early stop ends a run, Lightning counts the epoch as done.
    """
    if not is_imported() or (frame := _caller(_is_loop)) is None or not _is_setting_up(frame):
        return
    loop = frame.f_locals["self"]
    if (stored := _unrestored_loop(loop.trainer)) is not None:
        is_last_batch = stored["epoch_loop.batch_progress"]["is_last_batch"]
        if _has_batches_left(stored["state_dict"].get("combined_loader", [])) and not is_last_batch:
            _reopen_epoch(stored["epoch_progress"])
        return
    kept = vars(loader).get(_KEPT)
    states = [kept.to_dict()] if kept else getattr(loop, "_combined_loader_states_to_load", [])
    if _has_batches_left(states) and not loop.epoch_loop.batch_progress.is_last_batch:
        progress = loop.epoch_progress.state_dict()
        if _reopen_epoch(progress):
            loop.epoch_progress.load_state_dict(progress)
            loop.restarting = True
            loop._load_combined_loader_states()


def _unrestored_loop(trainer: Any) -> dict[str, Any] | None:
    """`estimated_stepping_batches` starts the loaders before Lightning has restored its loops."""
    checkpoint = getattr(trainer._checkpoint_connector, "_loaded_checkpoint", None) or {}
    stored: dict[str, Any] | None = checkpoint.get("loops", {}).get("fit_loop")
    return stored


def _has_batches_left(states: list[Any]) -> bool:
    """A subclass may have saved the state inside one of its own."""
    dicts = [state for state in states if isinstance(state, dict)]
    if any(state.get("running") is True and state.get("complete") is False for state in dicts):
        return True
    return any(_has_batches_left(list(state.values())) for state in dicts)


def _reopen_epoch(progress: dict[str, dict[str, int]]) -> bool:
    """Return False if the last epoch that Lightning has started is still open."""
    current = progress["current"]
    if not current["started"] or current["processed"] != current["started"]:
        return False
    for counts in progress.values():
        counts["processed"] -= 1
        counts["completed"] = min(counts["completed"], counts["processed"])
    return True


def _is_setting_up(frame: FrameType) -> bool:
    return _module(frame).endswith(".fit_loop") and frame.f_code.co_name == "setup_data"


def load(loader: BaseLoader, state_dict: dict[str, Any]) -> None:
    """Whether Lightning is between epochs shows only at the first batch, so the state is kept."""
    state = vars(loader)[_KEPT] = Checkpoint.from_dict(state_dict)
    _resume(loader, state, between=state.complete)


def catch_up() -> None:
    """Before a first batch, put every training loader where its state says.

    Lightning keeps the states back between epochs, and after `estimated_stepping_batches`. And it
    tells each loader its own epoch, which a shorter one that it has cycled is ahead of.
    """
    if not is_imported() or (found := _fetching_trainer()) is None:
        return
    trainer, between = found
    loop = trainer.fit_loop
    loaders = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    withheld, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
    if (stored := _unrestored_loop(trainer)) is not None:
        # Lightning would restore these only after it has read a batch ahead.
        withheld = stored["state_dict"].pop("combined_loader", [])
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
    loader._loader_resume(state.ended() if between else state, by_trainer=True)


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
        if (stored := _unrestored_loop(trainer)) is not None:
            epochs = stored["epoch_progress"]["current"]
            return trainer, epochs["processed"] == epochs["started"]
        withheld = loop._combined_loader_states_to_load and not loop.restarting
        return (trainer, True) if withheld else None
    if loop._data_fetcher.length is None:
        return None
    return trainer, not loop.epoch_loop.batch_progress.current.ready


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
