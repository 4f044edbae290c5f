"""Images in lists, archives and shards, without a framework. This package never imports torch."""

from dataloader.fusion.lazy.files import open_image
from dataloader.index.read import read_index
from dataloader.sampling.balanced import BalancedBatchSampler
from dataloader.sampling.blocks import BlockShuffleSampler
from dataloader.sampling.buckets import BucketBatchSampler
from dataloader.sampling.groups import GroupedBatchSampler
from dataloader.sampling.sharding import ShardedSampler
from dataloader.storage.shared_list import SharedList
from dataloader.streams.mixture import MixedDataset
from dataloader.streams.sharded import ShardedStream
from dataloader.translators.lookup import fuse
from dataloader.vision.image_list import ImageList
from dataloader.vision.preprocessing.transform import Preprocess
from dataloader.vision.shard_dataset import ShardDataset

__all__ = [
    "BalancedBatchSampler",
    "BlockShuffleSampler",
    "BucketBatchSampler",
    "GroupedBatchSampler",
    "ImageList",
    "MixedDataset",
    "Preprocess",
    "ShardDataset",
    "ShardedSampler",
    "ShardedStream",
    "SharedList",
    "fuse",
    "open_image",
    "read_index",
]
