"""Limiting other libraries' thread pools in a worker process. Each would take every core.

threadpoolctl is not used, because it would search the libraries anew in each worker, and after a
fork its call into OpenBLAS first starts a thread for each core.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

# A library that is loaded later reads the first of its variables that is set.
_VARIABLES = {
    "openmp": ("OMP_NUM_THREADS",),
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "accelerate": ("VECLIB_MAXIMUM_THREADS",),
    "opencv": ("OPENCV_FOR_THREADS_NUM",),
}


class _Loaded:
    """The pools of the libraries that are loaded. A forked worker inherits this."""

    modules = 0  # This many had been imported at the search.
    limits: ClassVar[list[tuple[str, Callable[[], object]]]] = []


def find_thread_pools() -> None:
    """Call this before a fork, where it is done once and not in each worker. It changes nothing."""
    if sys.platform != "linux" or _Loaded.modules == len(sys.modules):
        return
    paths = set()
    limits = []
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        paths = {line[line.find(b"/") : -1] for line in maps if b" r-xp " in line}
    for path in paths:
        name = path.rpartition(b"/")[2]
        with suppress(OSError, AttributeError):  # It only has a similar name.
            if name.startswith((b"libopenblas", b"libscipy_openblas")):
                limits.append(("openblas", _openblas_limit(_open(path))))
            elif name.startswith((b"libgomp", b"libiomp", b"libomp")):
                limits.append(("openmp", partial(_open(path).omp_set_num_threads, 1)))
            elif name.startswith(b"libmkl_rt"):
                limits.append(("mkl", partial(_open(path).MKL_Set_Num_Threads, 1)))
    _Loaded.modules = len(sys.modules)
    _Loaded.limits = limits


def limit_thread_pools(forked: bool) -> None:
    """Give each pool one thread, unless the user has chosen its size."""
    if not forked:
        find_thread_pools()
    free = {pool for pool, names in _VARIABLES.items() if not any(map(os.environ.get, names))}
    for pool in free - {"openblas", "mkl"}:  # These two follow OpenMP's variable.
        os.environ[_VARIABLES[pool][0]] = "1"
    for pool, limit in _Loaded.limits:
        if pool in free:
            limit()
    cv2 = sys.modules.get("cv2")
    if cv2 is not None and "opencv" in free:
        with suppress(AttributeError):  # It is a stand-in, or is still being imported.
            if cv2.getNumThreads() == cv2.getNumberOfCPUs():
                cv2.setNumThreads(0)  # With 1, it would join threads that a fork has not copied.


def _openblas_limit(library: ctypes.CDLL) -> Callable[[], object]:
    try:
        used = ctypes.c_int.in_dll(library, "blas_cpu_number")
        most = ctypes.c_int.in_dll(library, "blas_num_threads")
    except ValueError:  # This build hides its variables.
        names = [f"{a}openblas_set_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")]
        name = next((name for name in names if hasattr(library, name)), names[0])
        return partial(getattr(library, name), 1)

    def limit() -> None:
        if used.value >= most.value:
            used.value = 1

    return limit


def _open(path: bytes) -> ctypes.CDLL:
    return ctypes.CDLL(os.fsdecode(path), mode=os.RTLD_NOLOAD)
