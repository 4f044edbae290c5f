"""Internal: decoded pixels that outlive an epoch. docs/cache.md describes the format."""
