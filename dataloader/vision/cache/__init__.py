"""Internal: decoded pixels that outlive an epoch. docs/cache.md describes the format."""

from dataloader.vision.cache.visit import ABSENT, Cache, Entry, Visit, make_cache

__all__ = ["ABSENT", "Cache", "Entry", "Visit", "make_cache"]
