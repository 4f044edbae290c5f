"""CUDA does not survive a fork. This finds out about it without starting it."""

import ctypes
import os
import re
import sys

from dataloader.core.errors import DataLoaderError

REMEDIES = (
    "A forked worker cannot use CUDA. Run the model on whole batches with batch_transform=, or "
    "pass multiprocessing_context='spawn' and build it in each worker, or use backend='thread'."
)

# This matches torch's own check, and the driver's error as torch, Paddle and CuPy word it.
_SYMPTOM = re.compile(r"(?is)cuda in forked|cuda.{0,80}(initialization ?error|not_initialized)")


def has_started() -> bool:
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        return True
    try:  # For any other framework the driver is asked, if something has loaded it.
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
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
