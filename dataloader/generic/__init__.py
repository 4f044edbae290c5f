"""Internal: the front for programs without a framework, and what the other fronts share with it."""
