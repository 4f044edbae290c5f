"""The names of `torch.utils.data._utils.collate`. Both libraries obey `default_collate_fn_map`."""

from torch.utils.data._utils.collate import collate, default_collate_fn_map

from dataloader.torch.collate import default_collate, default_convert
from dataloader.torch.fallback import names_of_torch

__all__ = ["collate", "default_collate", "default_collate_fn_map", "default_convert"]

__getattr__ = names_of_torch("_utils.collate")
