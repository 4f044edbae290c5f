"""Internal: the values and protocols that the other layers agree on."""
