"""A user's transform in which each run of known steps is one pass, and the rest is as written.

Programs change their transforms: between epochs, from inside a step, or by editing a class. So each
call first compares the transform with a snapshot, and translates it again if it has changed.
"""

from time import perf_counter
from typing import Any, NamedTuple

from dataloader.core.compiling import is_under_compile
from dataloader.core.stand_ins import original_of
from dataloader.core.stored import stored_value
from dataloader.core.tally import image_counts
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.calling import call_alone, call_among_others
from dataloader.fusion.driver import Translation, translate_runs
from dataloader.fusion.patience import Patience
from dataloader.fusion.snapshot import TransformSnapshot
from dataloader.fusion.translator import Translator
from dataloader.pixels.choosing import find_kernel

_MOST_MISSES = 16  # After this many calls in a row without fusing, it rests for `_REST` as many.
_REST = 16
# A transform that changes all the time may cost this many seconds, and then so much for each call.
_MOST_TRANSLATING = 0.2
_TRANSLATING_PER_CALL = 1e-6


class _Latest(NamedTuple):
    snapshot: TransformSnapshot
    translation: Translation


class Fuser:
    """Calls one transform. It does not keep it."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self._latest: _Latest | None = None
        self._for_misses = Patience(_MOST_MISSES, _REST)
        self._for_changes = Patience(_MOST_TRANSLATING, 1 / _TRANSLATING_PER_CALL)

    def call(self, transform: Any, inputs: tuple[Any, ...]) -> Any:
        counts = image_counts()
        counts.transformed += 1
        if self._for_misses.is_resting:
            self._for_misses.rest()
            return _call_as_written(transform, inputs)
        latest = self._up_to_date(transform)
        if latest is None:
            return _call_as_written(transform, inputs)
        snapshot, found = latest
        counts.note(found.obstacle)
        counts.turned_off |= found.turned_off
        fused_before = counts.fused
        if found.steps and len(inputs) == 1:
            result, is_fused = call_alone(found, snapshot, inputs[0])
        elif found.among_others and len(inputs) > 1:
            result, is_fused = call_among_others(found, snapshot, *found.among_others, inputs)
        else:
            self._for_misses.lose()
            return _call_as_written(transform, inputs)
        counts.fused += is_fused or counts.fused > fused_before
        if is_fused or found.has_fused_parts:  # The parts have their own patience.
            self._for_misses.gain()
        else:
            self._for_misses.lose()
        return result

    def _up_to_date(self, transform: Any) -> _Latest | None:
        earlier = self._latest
        patience = self._for_changes
        if earlier is not None and earlier.snapshot.holds():
            patience.gain(_TRANSLATING_PER_CALL)
            return earlier
        if patience.is_resting:
            patience.rest()
            image_counts().note("the transform changes too often to be fused")
            return None
        began = perf_counter()
        translation = _translate(transform, self._translator)
        latest = _Latest(TransformSnapshot(self._translator.watched(transform)), translation)
        self._latest = latest
        if earlier is not None:
            patience.lose(perf_counter() - began)
        return latest


class FusedTransform:
    """What `fuse` returns."""

    def __init__(self, transform: Any, translator: Translator) -> None:
        self.transform = transform
        self._cached_fuser = Fuser(translator)

    def __call__(self, *inputs: Any) -> Any:
        if is_under_compile():
            return self.transform(*inputs)
        return self._cached_fuser.call(self.transform, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_value("fused transform", self.transform)

    def __repr__(self) -> str:
        return f"fuse({self.transform!r})"


def fuse_with(translator: Translator, transform: Any) -> Any:
    """Return the transform itself if nothing in it can be fused."""
    if translator.knows(transform) and _translate(transform, translator).steps:
        return FusedTransform(transform, translator)
    return transform


def as_written(transform: Any) -> Any:
    return transform.transform if type(transform) is FusedTransform else transform


def _translate(transform: Any, translator: Translator) -> Translation:
    kernel = find_kernel()
    if isinstance(kernel, Unsupported):
        return Translation(obstacle=kernel.reason)
    return translate_runs(transform, translator)


def _call_as_written(transform: Any, inputs: tuple[Any, ...]) -> Any:
    return original_of(type(transform).__call__)(transform, *inputs)
