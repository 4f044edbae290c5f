"""Timing the steps of a few samples, in code that we must not change.

A profile function sees each call that the thread makes, so it needs no patch and works on every
backend. It slows a sample down several times over, so it is on only for as long as the credit lasts
that the loader has sent. `stats/budget.py` decides how much that is.
"""

import functools
import sys
import threading
import tracemalloc
from functools import partial
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from dataloader.core.bytecode import shares_variables
from dataloader.core.imports import is_library_module
from dataloader.core.steps import CALLING_A_STEP, DECODE, NEW_MEMORY, OTHER, StepMark
from dataloader.core.stopwatch import Stopwatch
from dataloader.core.tally import image_counts
from dataloader.core.worker_info import process_worker
from dataloader.workers import known_steps
from dataloader.workers.route import Load

# These are seconds, for a timed and an untimed call.
_FIXED_COST = 1e-4
_WRAPPER_COST = 1e-6
_MOST_EVENTS = 1_000_000  # After these, the rest of a sample is not timed.
_UNTIMED = StepMark("untimed code")
# An object that runs one of these methods may be a step, or hold steps.
_METHODS = frozenset({"__call__", "_wrapped_call_impl", "__getitem__", "__getitems__", "__iter__"})
_COMPILING = frozenset({"compile_wrapper", "_fn"})
_WATCHED = _METHODS | _COMPILING | frozenset(known_steps.READING)


class StepTimer:
    """Times the samples of one worker while it has credit, and adds up their steps."""

    def __init__(self) -> None:
        self._credit = 0.0
        self._is_warm = False
        self._seconds: dict[str, float] = {}

    def add_credit(self, seconds: float) -> None:
        self._credit += seconds

    def if_due(self, load: Load, samples: int = 1) -> Load:
        """Return `load` itself for most batches, which then cost nothing more."""
        if self._credit > 0:
            return partial(self._timed, load, samples)
        self._is_warm = True
        return load

    def take_seconds(self) -> dict[str, float]:
        seconds = self._seconds
        self._seconds = {}
        return seconds

    def take_debt(self) -> float:
        """A sample's cost shows only afterwards, and may be more than was left."""
        if self._credit >= 0:
            return 0.0
        debt = -self._credit
        self._credit = 0.0
        return debt

    def _timed(self, load: Load, samples: int, key: Any) -> Any:
        if not self._can_time():
            self._is_warm = True
            self._credit -= _WRAPPER_COST
            return load(key)
        profile = _Profile(_event_cost())
        try:
            return profile.run(load, key)
        finally:
            # Real code suffers more from each event than the loop that measured its cost.
            self._credit -= _FIXED_COST + 2 * profile.overhead
            counts = image_counts()
            counts.measured_samples += samples
            counts.measured_bytes += profile.decoded_bytes
            for step, seconds in profile.watch.read().items():
                if step != NEW_MEMORY:
                    self._seconds[step] = self._seconds.get(step, 0.0) + max(seconds, 0.0)

    def _can_time(self) -> bool:
        """The first call is never timed, as it imports modules and runs trials."""
        # Python 3.10 writes back the variables of every frame, which would race with a thread.
        may_race = sys.version_info < (3, 11) and threading.active_count() > 1
        return self._credit > 0 and self._is_warm and not may_race and sys.getprofile() is None


class _Running(NamedTuple):
    """A step that has begun."""

    frame: FrameType | None
    is_builtin: bool  # If so, the frame is that of its caller.
    mark: StepMark


class _Profile:
    """Runs a stopwatch through one sample, as if each step had a `with` block around it."""

    def __init__(self, event_cost: float) -> None:
        self.events = 0
        self.decoded_bytes = 0
        self._is_tracing = False
        self._event_cost = event_cost
        self._marks = dict(known_steps.known_marks())  # The steps that are functions join these.
        self._objects: dict[int, Any] = {}  # Holding the other steps keeps their ids theirs.
        self._holders: dict[int, Any] = {}  # The steps in these are known.
        self._innermost = _Running(frame=None, is_builtin=False, mark=StepMark(OTHER))
        self._outer: list[_Running] = []
        self.watch = Stopwatch(OTHER, self._clock)

    @property
    def overhead(self) -> float:
        return self._event_cost * self.events

    def run(self, load: Load, key: Any) -> Any:
        on_event = self._on_event
        sys.setprofile(on_event)
        try:
            return load(key)
        finally:
            if sys.getprofile() is on_event:
                sys.setprofile(None)
            self._stop_tracing()
            # This object is in a cycle with its stopwatch, and must not keep the user's alive.
            self._innermost = self._innermost._replace(frame=None)
            self._outer.clear()
            self._objects.clear()
            self._holders.clear()

    def _clock(self) -> float:
        """Tell the time as it would be without the profile function."""
        return perf_counter() - self.overhead

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        self.events += 1
        if event == "call":
            code = frame.f_code
            mark = self._marks.get(id(code))
            if mark is None and (code.co_name in _WATCHED or id(code) in CALLING_A_STEP):
                mark = self._identify(frame)
            if mark is not None:
                self._begin(_Running(frame, is_builtin=False, mark=mark))
        elif event == "c_call":
            mark = known_steps.mark_of_builtin(argument, self._marks)
            if mark is not None:
                self._begin(_Running(frame, is_builtin=True, mark=mark))
                if mark.step == DECODE:
                    self._start_tracing()
        elif frame is self._innermost.frame and (event == "return" or self._innermost.is_builtin):
            step = self._innermost.mark.step
            allocated = self._stop_tracing()
            self._end()
            if step == DECODE and self._innermost.mark.step != DECODE:
                self.decoded_bytes += allocated or known_steps.bytes_of_image(argument)
        elif self.events > _MOST_EVENTS:
            self._stop()

    def _begin(self, step: _Running) -> None:
        self.watch.begin(step.mark.step)
        if step.mark.breakdown is not None:
            step.mark.breakdown()  # What the C code has measured so far belongs to no step.
        self._outer.append(self._innermost)
        self._innermost = step

    def _end(self) -> None:
        breakdown = self._innermost.mark.breakdown
        if breakdown is not None:
            for part, seconds in breakdown().items():
                self.watch.set_aside(part, seconds)
        self.watch.end()
        self._innermost = self._outer.pop()

    def _start_tracing(self) -> None:
        """A built-in function's result does not show here, but the memory that it has taken does.

        Tracing belongs to the whole process, and ending it may race with another thread.
        """
        if process_worker and threading.active_count() == 1 and not tracemalloc.is_tracing():
            self._is_tracing = True
            tracemalloc.start()

    def _stop_tracing(self) -> int:
        if not self._is_tracing:
            return 0
        self._is_tracing = False
        allocated, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return allocated

    def _stop(self) -> None:
        self._begin(_Running(frame=None, is_builtin=False, mark=_UNTIMED))
        sys.setprofile(None)

    def _identify(self, frame: FrameType) -> StepMark | None:
        """Judge a call by its first argument, which may be a step, a file or a holder of steps."""
        code = frame.f_code
        module = frame.f_globals.get("__name__")
        if code.co_name in _COMPILING:
            if _starts_compiled_code(frame):
                self._stop()
            return None
        if not code.co_argcount or (shares_variables(code) and not is_library_module(module)):
            return None
        owner = frame.f_locals.get(code.co_varnames[0])
        if code.co_name in known_steps.READING:
            return known_steps.mark_of_reading(owner)
        if id(owner) in self._objects:
            return StepMark(type(owner).__name__)
        if id(owner) not in self._holders:
            self._holders[id(owner)] = owner
            for step in known_steps.steps_in(owner):
                self._learn(step)
        return None

    def _learn(self, step: Any) -> None:
        step = known_steps.function_of(step)
        mark = StepMark(known_steps.title_of_step(step))
        if type(step) is FunctionType:
            self._marks.setdefault(id(step.__code__), mark)
            return
        self._objects[id(step)] = step
        call = vars(type(step)).get("__call__")
        if type(call) is not FunctionType or is_library_module(call.__globals__.get("__name__")):
            return
        if shares_variables(call.__code__):  # Its frames cannot show their object.
            self._marks.setdefault(id(call.__code__), mark)


def _starts_compiled_code(frame: FrameType) -> bool:
    """`torch.compile` would take the profile function for the user's code."""
    is_torchs = frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
    if not is_torchs or "callback" not in frame.f_code.co_freevars:
        return False
    return frame.f_locals["callback"] is not None  # Older releases pass None to turn it off.


@functools.cache
def _event_cost() -> float:
    """Measure the seconds that the profile function adds to a call, or to a return."""

    def step() -> None:
        abs(0)

    def work(_: Any) -> None:
        for _ in range(25):
            step()

    def once() -> float:
        profile = _Profile(event_cost=0.0)
        profile.run(work, None)
        return profile.watch.read()[OTHER] / max(profile.events, 1)

    return min(once() for _ in range(3))
