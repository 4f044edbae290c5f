"""Measurements against other loaders. Run them from the repository root with `python -m`."""
