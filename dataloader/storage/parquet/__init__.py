"""Parquet files: where their row groups lie, and what those hold."""

from dataloader.storage.parquet.footer import Footer, import_pyarrow, scan
from dataloader.storage.parquet.groups import Group, GroupFile, over_the_limit, read_group

__all__ = ["Footer", "Group", "GroupFile", "import_pyarrow", "over_the_limit", "read_group", "scan"]
