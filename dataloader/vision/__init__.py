"""Images in lists, archives and shards, without a framework. This package never imports torch."""

from dataloader.sampling.blocks import BlockShuffleSampler
from dataloader.sampling.buckets import BucketBatchSampler
from dataloader.sampling.sharded import ShardedSampler
from dataloader.vision.dataset import ImageList
from dataloader.vision.fusion import fuse
from dataloader.vision.index import read_index
from dataloader.vision.lazy.files import open_image
from dataloader.vision.preprocess import Preprocess
from dataloader.vision.shards.dataset import ShardDataset

__all__ = [
    "BlockShuffleSampler",
    "BucketBatchSampler",
    "ImageList",
    "Preprocess",
    "ShardDataset",
    "ShardedSampler",
    "fuse",
    "open_image",
    "read_index",
]
