"""Internal: the memory, sockets and pickles that batches travel in."""
