"""Internal: decoders, operations on images, and the C kernel that runs them."""
