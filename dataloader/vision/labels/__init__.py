"""Internal: masks and boxes, which have to move with their images."""
