"""Internal: the places where a task can run, and how its batch travels."""
