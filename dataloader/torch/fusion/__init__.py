"""Internal: torchvision's transforms on the tuned path. torchvision is never imported here."""

from dataloader.torch.fusion.folder import folder_filler
from dataloader.torch.fusion.pipeline import fuse

__all__ = ["folder_filler", "fuse"]
