"""Internal: the samples of tar shards and Parquet files, as tables."""
