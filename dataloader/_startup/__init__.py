"""`dataloader run` puts this folder on `PYTHONPATH`, for the `sitecustomize` in it."""

# These variables carry its options to every process. An empty one is not set.
QUIET = "DATALOADER_RUN_QUIET"
COMPARE = "DATALOADER_RUN_COMPARE"
WORKERS = "DATALOADER_RUN_WORKERS"
REPORT = "DATALOADER_RUN_REPORT"
