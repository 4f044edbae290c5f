"""Internal: what a loader measures about itself, its report and its advice."""
