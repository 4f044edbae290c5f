"""The names of `torch.utils.data.distributed`."""

from dataloader.torch.fallback import names_of_torch
from dataloader.torch.samplers import DistributedSampler

__all__ = ["DistributedSampler"]

__getattr__ = names_of_torch("distributed")
