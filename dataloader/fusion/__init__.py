"""Internal: running the user's own image code on our kernel, with the same bits."""
