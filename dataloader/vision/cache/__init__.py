"""Internal: decoded pixels that outlive an epoch. docs/reference/formats.md has the format."""
