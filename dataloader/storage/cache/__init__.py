"""Internal: records of bytes that outlive an epoch. docs/reference/formats.md has the format."""
