"""Whether a sidecar that an earlier scan has stored says what a scan would say today.

A scan of a remote tar file downloads all of it, so a sidecar is kept wherever it shows by itself
that it is right.
"""

import re

import numpy as np

from dataloader.storage.sidecar import Offsets, unpacked
from dataloader.storage.spans import StoredFile
from dataloader.storage.tar_headers import BLOCK, MOST_END_BYTES

REVISION = 2  # A scan notes this in its facts. The first revision noted none.

_PAX_BLOCKS = 2
# A zip file has these in place of the letters that only its Unicode Path field holds.
_STAND_INS = re.compile(r"[^\0-\x7f]|\?|#U")


def is_sound(offsets: Offsets, file: StoredFile) -> bool:
    if offsets.facts.get("revision", 1) >= REVISION:
        return True
    if offsets.kind == "tar":
        return _has_no_room_for_a_hole(offsets, file.size)
    if offsets.kind == "zip":
        names = unpacked(offsets.arrays["names"]) if "names" in offsets.arrays else []
        return not any(map(_STAND_INS.search, names))
    # The description of a struct's field was taken for the names of classes.
    return not any("_type" in name for names in offsets.facts["classes"].values() for name in names)


def _has_no_room_for_a_hole(offsets: Offsets, size: int) -> bool:
    """That is so if the same headers stand before each member, and only an end after the last."""
    starts = offsets.arrays["blocks"].astype(np.int64)
    if offsets.facts["unfinished"] or not len(starts):
        return False
    ends = starts + 1 + -(-offsets.arrays["sizes"].astype(np.int64) // BLOCK)
    gaps = starts - np.append(0, ends[:-1])
    is_even = gaps[0] in (0, _PAX_BLOCKS) and (gaps == gaps[0]).all()
    return bool(is_even and BLOCK <= size - ends[-1] * BLOCK <= MOST_END_BYTES)
