"""Internal: the loader, its iterators and their lifecycle."""
