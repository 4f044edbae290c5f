"""Internal: a loader's cache, behind the decoders that the user's code calls."""
