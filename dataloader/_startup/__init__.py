"""`dataloader run` puts this folder on `PYTHONPATH`, for the `sitecustomize` in it."""

QUIET = "DATALOADER_RUN_QUIET"  # If this variable is not empty, no stats are printed at exit.
