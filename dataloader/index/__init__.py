"""Internal: lists of images and their labels, in text files, tables, folders and shards."""
