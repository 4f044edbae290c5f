"""Internal: torchvision's transforms on the tuned path. torchvision is never imported here."""
