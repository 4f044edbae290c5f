"""Apple's GPU, on which torch crashes if two threads run operations at once."""

import sys


def may_be_in_use() -> bool:
    """Any of the user's code may run on it, whether or not the loader has a `device`."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.backends.mps.is_available())
