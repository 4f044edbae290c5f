"""Internal: our readers and a loader's cache, behind the decoders of other libraries."""
