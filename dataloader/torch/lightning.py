"""Where Lightning's way of resuming differs from a plain loop's. This imports none of it."""

import sys
from collections.abc import Callable
from math import inf
from types import FrameType
from typing import Any

from dataloader.core.imports import is_library_module
from dataloader.engine.base import BaseLoader
from dataloader.resume.checkpoint import Checkpoint

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_KEPT = "_loader_lightning_state"  # A loader keeps its loaded state under this name.
# A state says under this key whether Lightning had counted its epoch as done, or was inside it.
_MARK = "lightning_epoch"
_COUNTED = "counted"
_INSIDE = "inside"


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
    frame = _caller(_is_loop)
    loop: Any = frame and frame.f_locals.get("self")
    if not hasattr(loop, "epoch_progress"):
        return BaseLoader.state_dict(loader)
    state = _state_for(loader, loop)
    if loop.trainer.state.finished or _caller(_is_after_epoch) is not None:
        return state | {_MARK: _COUNTED}
    return state | {_MARK: _INSIDE} if _caller(_is_inside_epoch) is not None else state


def _state_for(loader: BaseLoader, loop: Any) -> dict[str, Any]:
    """If a loader has no length, Lightning reads all of them one batch ahead of the step."""
    if loop.max_batches != inf:
        return BaseLoader.state_dict(loader)
    fetcher = loop._data_fetcher
    if fetcher is None:  # The fit is over.
        is_done = loop.epoch_loop.batch_progress.is_last_batch
        is_ahead = not is_done
    else:
        is_done = fetcher.done
        is_ahead = bool(getattr(fetcher, "batches", None))
    state = loader._loader_state(loader._loader_bookmark(behind=is_ahead))
    # At the epoch's end, it will drop the loaders that still have batches.
    return Checkpoint.from_dict(state).ended().to_dict() if is_done and not is_ahead else state


def before_loop() -> None:
    """As Lightning starts its training loaders, mend its count of a checkpoint's last epoch."""
    if not is_imported() or (frame := _caller(_is_loop)) is None or not _is_setting_up(frame):
        return
    loop = frame.f_locals["self"]
    if loop._combined_loader is None:  # It is only trying the loader.
        return
    stored = _unrestored_loop(loop.trainer)
    if stored is not None:
        mark = _take_mark(stored["state_dict"].get("combined_loader", []))
        _recount(mark, stored["epoch_progress"], stored["epoch_loop.batch_progress"], loop.trainer)
        return
    # Lightning has handed the states to the loaders by now, or is keeping them back.
    ours = [each for each in loop._combined_loader.flattened if isinstance(each, BaseLoader)]
    handed = [{_MARK: vars(each).pop(_MARK, None)} for each in ours]
    mark = _take_mark(handed + getattr(loop, "_combined_loader_states_to_load", []))
    if mark is None:
        return
    counters = loop.epoch_progress, loop.epoch_loop.batch_progress
    epochs, batches = (each.state_dict() for each in counters)
    is_open = _recount(mark, epochs, batches, loop.trainer)
    for counter, counts in zip(counters, (epochs, batches), strict=True):
        counter.load_state_dict(counts)
    if is_open:
        loop.restarting = True
        loop._load_combined_loader_states()


def _unrestored_loop(trainer: Any) -> dict[str, Any] | None:
    """`estimated_stepping_batches` starts the loaders before Lightning has restored its loops."""
    checkpoint = getattr(trainer._checkpoint_connector, "_loaded_checkpoint", None) or {}
    stored: dict[str, Any] | None = checkpoint.get("loops", {}).get("fit_loop")
    return stored


def _take_mark(states: list[Any]) -> str | None:
    """Remove the marks, and return one. A subclass may have a state of its own around ours."""
    dicts = [state for state in states if type(state) is dict]
    marks = [state.pop(_MARK, None) for state in dicts]
    marks += [_take_mark(list(state.values())) for state in dicts]
    return next(filter(None, marks), None)


def _recount(
    mark: str | None, epochs: dict[str, Any], batches: dict[str, Any], trainer: Any
) -> bool:
    """Return whether the epoch has batches left.

    Lightning counts an epoch as done when `max_steps` or an early stop ends it. It does not count
    the start of one that follows a resume from a last batch. And with `max_steps`, it goes on from
    a whole epoch with an empty one.
    """
    if mark is not None and not batches["is_last_batch"]:
        for counts in epochs.values():
            done = counts["processed"] - (mark == _COUNTED)
            counts.update(ready=done + 1, started=done + 1, processed=done, completed=done)
        return True
    if mark == _COUNTED and trainer.max_steps != -1:
        for counts in epochs.values():
            counts.update(dict.fromkeys(counts, counts["processed"]))
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
    return False


def _is_inside_epoch(frame: FrameType) -> bool:
    return is_lightning(frame) and _module(frame).endswith(".training_epoch_loop")


def _is_after_epoch(frame: FrameType) -> bool:
    is_fit_loop = is_lightning(frame) and _module(frame).endswith(".fit_loop")
    return is_fit_loop and frame.f_code.co_name in ("on_advance_end", "on_run_end")


def _is_setting_up(frame: FrameType) -> bool:
    return _module(frame).endswith(".fit_loop") and frame.f_code.co_name == "setup_data"


def load(loader: BaseLoader, state_dict: dict[str, Any]) -> None:
    """Whether Lightning is between epochs shows only at the first batch, so the state is kept."""
    state = vars(loader)[_KEPT] = Checkpoint.from_dict(state_dict)
    vars(loader)[_MARK] = state_dict.get(_MARK)
    _resume(loader, state, between=state.complete)


def catch_up() -> None:
    """Before a first batch, put every training loader where its state says.

    Lightning keeps the states back between epochs, and after `estimated_stepping_batches`. And it
    tells each loader its own epoch, which a shorter one that it has cycled is ahead of.
    """
    found = _fetching_trainer() if is_imported() else None
    if found is None:
        return
    trainer, between = found
    loop = trainer.fit_loop
    loaders = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    withheld = _take_withheld_states(trainer)
    for at, loader in enumerate(loaders):
        if not isinstance(loader, BaseLoader):
            continue
        if _KEPT not in vars(loader) and len(withheld) == len(loaders):
            _hand_back(loader, withheld[at])
        state = vars(loader).pop(_KEPT, None)
        if state is not None and _is_elsewhere(state, trainer.current_epoch, between):
            _resume(loader, state, between)
        # Loading the state has set the samplers' epoch, so Lightning's has to be set once more.
        # That is left out while Lightning reads ahead, because its count is then not yet right.
        if between and (state is not None or withheld) and loop._data_fetcher.length is not None:
            _tell_samplers(loader, trainer.current_epoch)


def _is_elsewhere(state: Checkpoint, epoch: int, between: bool) -> bool:
    """Whether `load` has put the loader in another place than the trainer turns out to be."""
    is_ahead = not between and state.epoch != epoch
    return is_ahead or (state.running and between != state.complete)


def _take_withheld_states(trainer: Any) -> Any:
    loop = trainer.fit_loop
    withheld = loop._combined_loader_states_to_load
    loop._combined_loader_states_to_load = []
    stored = _unrestored_loop(trainer)
    if stored is None:
        return withheld
    # Lightning would restore these only after it has read a batch ahead.
    return stored["state_dict"].pop("combined_loader", [])


def _tell_samplers(loader: BaseLoader, epoch: int) -> None:
    inner: Any = getattr(loader.batch_sampler, "sampler", None)
    for sampler in (loader.sampler, inner):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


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
    frame = _caller(_is_loop)
    if frame is None:
        return None
    place = _module(frame).rpartition(".")[2], frame.f_code.co_name
    if place not in (("training_epoch_loop", "advance"), ("fit_loop", "setup_data")):
        return None
    trainer = frame.f_locals["self"].trainer
    loop = trainer.fit_loop
    if not hasattr(loop, "_combined_loader_states_to_load"):
        return None
    if place[1] == "setup_data":  # It reads a loader without a length one batch ahead.
        if _unrestored_loop(trainer) is not None:
            return trainer, False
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
