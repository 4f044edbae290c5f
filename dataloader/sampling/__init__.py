"""Internal: which samples are loaded, in which order and with which seed, and how to resume."""
