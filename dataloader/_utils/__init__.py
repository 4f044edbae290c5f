"""The names of `torch.utils.data._utils`. Only `collate` has any that are this library's."""

import sys

from torch.utils.data._utils import fetch, pin_memory, signal_handling, worker

from dataloader._utils import collate
from dataloader.torch.fallback import names_of_torch

__all__ = ["collate", "fetch", "pin_memory", "signal_handling", "worker"]

__getattr__ = names_of_torch("_utils")

# An import statement looks for a submodule here, and not among the attributes.
sys.modules.update({f"{__name__}.{name}": globals()[name] for name in __all__})
