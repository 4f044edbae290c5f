"""Internal: samples in tar shards and Parquet files.

Pickled datasets hold the classes of this package and the names of their attributes.
"""
