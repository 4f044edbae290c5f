"""Internal: the transforms of torchvision and timm, fused. Neither is ever imported here."""
