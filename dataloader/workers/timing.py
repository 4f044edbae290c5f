"""Timing the steps of a few samples, in code that we must not change.

A profile function sees each call that the thread makes, so it needs no patch and works on every
backend. It slows a sample down, and is therefore on only for as long as a small budget lasts.
"""

import dis
import functools
import os
import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from time import perf_counter
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, cast

from dataloader._imports import is_library_module
from dataloader.core.references import attributes
from dataloader.core.steps import DECODE, MARKED, OTHER, READ, Mark

Load = Callable[[Any], Any]

_BUDGET = 0.0025  # Timing may add this share to a worker's time.
_LEAST_CREDIT = 0.001  # A batch is timed once this many seconds have been saved up.
_FIRST_CREDIT = 0.003  # With this, a short loop has some timed samples too.
_FIXED_COST, _WRAPPER_COST = 1e-4, 1e-6  # These are seconds, for a timed and an untimed call.
_MOST_EVENTS = 1_000_000  # After these, the rest of a sample is not timed.
_UNTIMED = "untimed code"
_MOST_PARTS = 64

_READERS = ("open", "read", "readinto", "pread", "read_bytes", "read_file", "fromfile", "urlopen")
_DECODERS = ("imread", "imdecode", "decode_image", "decode_jpeg", "decode_png")
_BY_NAME = {**dict.fromkeys(_READERS, Mark(READ)), **dict.fromkeys(_DECODERS, Mark(DECODE))}
# An object that runs one of these methods may be a step, or hold steps.
_METHODS = frozenset({"__call__", "_wrapped_call_impl", "__getitem__", "__getitems__", "__iter__"})
_HOLDERS = ("transform", "transforms", "target_transform", "lambd", "_modules")
_WATCHED = frozenset({*_BY_NAME, *_METHODS, "load", "compile_wrapper", "_fn"})


class StepTimer:
    """Decides which samples of one worker are timed, and adds up their steps."""

    def __init__(self) -> None:
        self._credit, self._is_warm = _FIRST_CREDIT, False
        self._seconds: dict[str, float] = defaultdict(float)

    def if_due(self, load: Load) -> Load:
        """Return `load` itself for most batches, which then cost nothing more."""
        return functools.partial(self._timed, load) if self._credit >= _LEAST_CREDIT else load

    def _timed(self, load: Load, key: Any) -> Any:
        """The first call is never timed, as it imports modules and runs trials."""
        is_warm, self._is_warm = self._is_warm, True
        # Python 3.10 writes back the variables of every frame, which would race with a thread.
        may_race = sys.version_info < (3, 11) and threading.active_count() > 1
        if self._credit <= 0 or not is_warm or may_race or sys.getprofile() is not None:
            self._credit -= _WRAPPER_COST
            return load(key)
        cost, profile = _event_cost(), _Profile()
        try:
            return profile.run(load, key)
        finally:
            # Real code suffers more from each event than the loop that measured its cost.
            self._credit -= _FIXED_COST + 2 * cost * profile.events.total()
            for step, seconds in profile.seconds.items():
                self._seconds[step] += max(seconds - cost * profile.events[step], 0.0)

    def end_batch(self, seconds: float) -> dict[str, float]:
        """Return what has been timed in a batch whose samples took this long."""
        earned = _BUDGET * seconds
        self._credit = min(self._credit + earned, max(_FIRST_CREDIT, earned))
        found = dict(self._seconds)
        self._seconds.clear()
        return found


class _Profile:
    """Gives each moment to the innermost step that is running."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.events = Counter[str]()
        # Each running step has its frame, and says whether it is a builtin that the frame calls.
        self._running: list[tuple[FrameType | None, bool, Mark]] = [(None, False, Mark(OTHER))]
        self._frame: FrameType | None = None
        self._marks = dict(MARKED)  # The steps that are plain functions join these.
        self._objects: dict[int, Any] = {}  # Holding the other steps keeps their ids theirs.
        self._count = self._counted = 0
        self._since = 0.0

    def run(self, load: Load, key: Any) -> Any:
        on_event, self._since = self._on_event, perf_counter()
        sys.setprofile(on_event)
        try:
            return load(key)
        finally:
            if sys.getprofile() is on_event:
                sys.setprofile(None)
            self._lap()
            self._running.clear()
            self._frame = None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        self._count += 1
        if event == "call":
            code = frame.f_code
            mark = self._marks.get(id(code))
            if mark or (code.co_name in _WATCHED and (mark := self._identify(frame))):
                self._begin(frame, False, mark)
        elif event == "c_call":
            if mark := _BY_NAME.get(getattr(argument, "__name__", "")):
                self._begin(frame, True, mark)
        elif frame is self._frame and (event == "return" or self._running[-1][1]):
            self._end()
        elif self._count > _MOST_EVENTS:
            self._stop()

    def _begin(self, frame: FrameType | None, is_builtin: bool, mark: Mark) -> None:
        self._lap()
        if mark.breakdown is not None:
            mark.breakdown()
        self._running.append((frame, is_builtin, mark))
        self._frame = frame

    def _end(self) -> None:
        self._lap()
        step, breakdown = self._running.pop()[2]
        self._frame = self._running[-1][0]
        for part, seconds in breakdown().items() if breakdown else ():
            self.seconds[step] -= seconds
            self.seconds[part] += seconds

    def _lap(self) -> None:
        step, now = self._running[-1][2].step, perf_counter()
        self.seconds[step] += now - self._since
        self.events[step] += self._count - self._counted
        self._since, self._counted = now, self._count

    def _stop(self) -> None:
        self._begin(None, False, Mark(_UNTIMED))
        sys.setprofile(None)

    def _identify(self, frame: FrameType) -> Mark | None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if module == "torch._dynamo.eval_frame" and "callback" in code.co_freevars:
            # `torch.compile` would take the profile function for the user's code. Older releases
            # also come here, with None, to turn it off.
            if frame.f_locals["callback"] is not None:
                self._stop()
            return None
        if str(module).startswith("PIL.") and code.co_name in ("open", "load"):
            # Each method of an image that has its pixels calls `Image.load` too.
            return None if (module, code.co_name) == ("PIL.Image", "load") else Mark(DECODE)
        if code.co_name not in _METHODS or not code.co_argcount:
            return _BY_NAME.get(code.co_name)
        if _shares_variables(code) and not is_library_module(module):
            return None
        owner = frame.f_locals.get(code.co_varnames[0])
        for step in _steps_of(owner):
            self._learn(step)
        return Mark(type(owner).__name__) if id(owner) in self._objects else None

    def _learn(self, step: Any) -> None:
        step = step.func if type(step) is functools.partial else step
        step = step.__func__ if type(step) is MethodType else step
        if type(step) is FunctionType:
            self._marks.setdefault(id(step.__code__), Mark(_title(step.__code__)))
            return
        self._objects[id(step)] = step
        call = vars(type(step)).get("__call__")
        is_users = type(call) is FunctionType and not is_library_module(
            call.__globals__.get("__name__")
        )
        if is_users and _shares_variables(code := cast(FunctionType, call).__code__):
            self._marks.setdefault(id(code), Mark(type(step).__name__))


@functools.lru_cache(1024)
def _shares_variables(code: CodeType) -> bool:
    """Whether another thread could assign a variable of this code.

    If so, its frame's locals must not be read: Python before 3.13 then writes them back.
    """
    return bool(set(code.co_freevars) - {"__class__"}) or _assigns_nonlocal(code)


def _assigns_nonlocal(code: CodeType) -> bool:
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return not stored.isdisjoint(code.co_freevars) or any(map(_assigns_nonlocal, inner))


def _steps_of(holder: Any, depth: int = 2) -> Iterator[Any]:
    held = attributes(holder)
    for name in _HOLDERS:
        value: Any = dict.get(held, name)
        parts: Any = list(value.values()) if type(value) in (dict, OrderedDict) else value
        for part in parts[:_MOST_PARTS] if type(parts) in (list, tuple) else [parts]:
            if type(part).__name__ == "ModuleList" and depth:  # It is never called itself.
                yield from _steps_of(part, depth - 1)
            elif callable(part):
                yield part


def _title(code: CodeType) -> str:
    if code.co_name != "<lambda>":
        return code.co_name
    return f"the lambda in {os.path.basename(code.co_filename)}, line {code.co_firstlineno}"


@functools.cache
def _event_cost() -> float:
    """Measure the seconds that the profile function adds to a call, or to a return."""

    def step() -> None:
        abs(0)

    def work(_: Any) -> None:
        for _ in range(25):
            step()

    def once() -> float:
        (profile := _Profile()).run(work, None)
        return profile.seconds[OTHER] / max(profile.events.total(), 1)

    return min(once() for _ in range(3))
