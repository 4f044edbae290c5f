"""Internal: samplers, which decide the order of the keys."""
