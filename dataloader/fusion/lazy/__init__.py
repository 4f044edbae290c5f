"""Internal: PIL images that put off their work until someone uses their pixels."""
