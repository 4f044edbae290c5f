"""Internal: the contracts of all other layers, and what they know about users' objects."""
