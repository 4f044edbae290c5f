"""Internal: the files and connections that a worker process has from its parent."""
