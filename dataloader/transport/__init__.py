"""Internal: the memory that batches travel in."""
