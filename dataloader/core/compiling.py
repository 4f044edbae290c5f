"""Keeping `torch.compile` out of this library's code, which it would trace like the user's."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


def is_under_compile() -> bool:
    """Whether a compiled function has called this, be it while tracing or after a graph break."""
    if "torch._dynamo" not in sys.modules:  # Importing it would take a second.
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "get_eval_frame_callback"):
        return frames.get_eval_frame_callback() is not None
    callback = frames.set_eval_frame(None)  # Older releases can only exchange it.
    frames.set_eval_frame(callback)
    return callback is not None


def quick_test() -> Callable[[], object]:
    """Return what `is_under_compile` does outside a trace, as a function that costs less."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    return getattr(frames, "get_eval_frame_callback", is_under_compile)


def uncompiled(function: _F) -> _F:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_under_compile():
            return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(_F, call)
