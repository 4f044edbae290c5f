"""What workers have to know of CUDA, which does not survive a fork. Nothing here starts it."""

import ctypes
import os
import re
import sys

from dataloader.core.errors import DataLoaderError

REMEDIES = (
    "A forked worker cannot use CUDA. Run the model on whole batches with batch_transform=, or "
    "pass multiprocessing_context='spawn' and build it in each worker, or use backend='thread'."
)

_RELAXED_CAPTURE = 2

# This matches torch's own check, and the driver's error as torch, Paddle and CuPy word it.
_SYMPTOM = re.compile(r"(?is)cuda in forked|cuda.{0,80}(initialization ?error|not_initialized)")


def has_started() -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return True
    return _ask_driver("cuDeviceGetCount", 0)  # This is for any other framework.


def ignore_graph_captures() -> None:
    """Otherwise an allocation or a wait on this thread spoils a graph that another captures."""
    _ask_driver("cuThreadExchangeStreamCaptureMode", _RELAXED_CAPTURE)


def _ask_driver(function: str, number: int) -> bool:
    """Call a function on the address of a number, if something has loaded the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        return bool(getattr(driver, function)(ctypes.byref(ctypes.c_int(number))) == 0)
    except (OSError, AttributeError):
        return False


def explain_fork(error: BaseException) -> BaseException:
    """If CUDA has caused a forked worker's error, return one with the remedies in its place."""
    if not isinstance(error, RuntimeError | OSError) or not _SYMPTOM.search(str(error)):
        return error
    better = DataLoaderError(f"{REMEDIES} The worker raised {type(error).__name__}: {error}")
    better.__cause__ = error
    vars(better)["__notes__"] = list(getattr(error, "__notes__", ()))
    return better
