"""Internal: a loader's epochs, and saving and loading its place in them."""
