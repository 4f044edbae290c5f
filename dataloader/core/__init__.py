"""Internal: plain values and functions that every layer shares."""
