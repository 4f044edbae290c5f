"""Having a worker's allocator keep the memory of one batch's samples for the next batch.

glibc would hand it back to the system after each batch, and then fault every page in again. For
samples of image size, that can cost more than making them.
"""

import ctypes
import os
from contextlib import suppress

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 512 << 20
_MAPPED_FROM = 32 << 20  # Left alone, glibc raises this threshold up to the same value.


def keep_freed_memory() -> None:
    """Do nothing if the user has tuned the allocator, or if it is not glibc's."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    is_tuned |= any(name.startswith("MALLOC_") and name.endswith("_") for name in os.environ)
    with suppress(AttributeError, OSError, ValueError):  # Other systems do not know this name.
        if not is_tuned and os.confstr("CS_GNU_LIBC_VERSION"):
            mallopt = ctypes.CDLL(None).mallopt
            if mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM):
                mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
