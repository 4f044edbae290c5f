"""Measurements of this library. `python -m benchmarks` lists them."""
