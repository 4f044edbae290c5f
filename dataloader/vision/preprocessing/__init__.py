"""Internal: `Preprocess`, this library's own transform."""
