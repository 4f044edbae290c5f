"""Internal: the torch front. Import its names from `dataloader`."""
