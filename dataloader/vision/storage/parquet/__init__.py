"""Parquet files: where their row groups lie, and what those hold."""

from dataloader.vision.storage.parquet.footer import Footer, import_pyarrow, scan
from dataloader.vision.storage.parquet.groups import Group, Source, over_the_limit, read_group

__all__ = ["Footer", "Group", "Source", "import_pyarrow", "over_the_limit", "read_group", "scan"]
