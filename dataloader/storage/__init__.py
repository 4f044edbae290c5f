"""Internal: where bytes come from, and the cache that keeps them."""
