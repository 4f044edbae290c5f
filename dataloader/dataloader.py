"""The names of `torch.utils.data.dataloader`."""

from dataloader import _utils as _utils
from dataloader.core.worker_info import get_worker_info
from dataloader.torch.collate import default_collate, default_convert
from dataloader.torch.fallback import names_of_torch
from dataloader.torch.loader import DataLoader

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

__getattr__ = names_of_torch("dataloader")
