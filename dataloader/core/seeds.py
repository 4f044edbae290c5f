"""Making seeds."""

import hashlib

import numpy as np


def mix_seed(*numbers: int) -> int:
    """Hash numbers into a 63-bit seed. Checkpoints and seeded runs rely on these exact values."""
    digest = hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def draw_numpy_seed() -> int:
    """Draw a seed from NumPy's global generator, so that `np.random.seed` repeats it."""
    return int(np.random.randint(2**63, dtype=np.int64))
