"""The fixed name under which a pickle knows each of our classes, and where that is today.

Move a class as you like, and change its home here. A name must never change or go.

The public classes in `dataloader.torch` are not listed, and so keep their modules for good.
`torch.load` opens only classes that the user has allowed, which it knows by module and name.
"""

HOMES = {
    # These are the other public classes.
    "Loader": "dataloader.generic.loader:Loader",
    "Preprocess": "dataloader.vision.preprocessing.transform:Preprocess",
    "vision.ImageList": "dataloader.vision.image_list:ImageList",
    "vision.ShardDataset": "dataloader.vision.shard_dataset:ShardDataset",
    "vision.BlockShuffleSampler": "dataloader.sampling.blocks:BlockShuffleSampler",
    "vision.BucketBatchSampler": "dataloader.sampling.buckets:BucketBatchSampler",
    "vision.ShardedSampler": "dataloader.sampling.sharding:ShardedSampler",
    "paddle.DataLoader": "dataloader.paddle.loader:DataLoader",
    "paddle.ChainDataset": "dataloader.paddle.datasets:ChainDataset",
    "paddle.ComposeDataset": "dataloader.paddle.datasets:ComposeDataset",
    "paddle.ConcatDataset": "dataloader.paddle.datasets:ConcatDataset",
    "paddle.ImageListDataset": "dataloader.paddle.datasets:ImageListDataset",
    "paddle.ShardDataset": "dataloader.paddle.datasets:ShardDataset",
    "paddle.Subset": "dataloader.paddle.datasets:Subset",
    "paddle.TensorDataset": "dataloader.paddle.datasets:TensorDataset",
    "paddle.BatchSampler": "dataloader.paddle.samplers:BatchSampler",
    "paddle.BlockShuffleSampler": "dataloader.paddle.samplers:BlockShuffleSampler",
    "paddle.BucketBatchSampler": "dataloader.paddle.samplers:BucketBatchSampler",
    "paddle.DistributedBatchSampler": "dataloader.paddle.samplers:DistributedBatchSampler",
    "paddle.RandomSampler": "dataloader.paddle.samplers:RandomSampler",
    "paddle.SequenceSampler": "dataloader.paddle.samplers:SequenceSampler",
    "paddle.ShardedSampler": "dataloader.paddle.samplers:ShardedSampler",
    "paddle.SubsetRandomSampler": "dataloader.paddle.samplers:SubsetRandomSampler",
    "paddle.WeightedRandomSampler": "dataloader.paddle.samplers:WeightedRandomSampler",
    # Public functions and methods return these.
    "fused transform": "dataloader.translators.lookup:fuse_untried",
    "index": "dataloader.index.result:Index",
    "skipped sample": "dataloader.engine.skips:Skipped",
    "stats": "dataloader.stats.report:Stats",
    "worker info": "dataloader.core.worker_info:WorkerInfo",
    "prepared loader": "dataloader.integrations.prepared:PreparedLoader",
    "dispatched loader": "dataloader.integrations.prepared:DispatchedLoader",
    # These are parts of loaders and samplers.
    "automatic number of workers": "dataloader.core.options:AutoWorkers",
    "derived seeds": "dataloader.core.generators:DerivedSeeds",
    "epochs of a loader": "dataloader.engine.loops:loops_from_stored",
    "index batch sampler": "dataloader.sampling.samplers:IndexBatchSampler",
    "index sampler": "dataloader.sampling.samplers:IndexSampler",
    "no keys": "dataloader.torch.samplers:NoKeys",
    "shared out keys": "dataloader.torch.samplers:SharedOutKeys",
    "state of a loop": "dataloader.integrations.prepared:LoopState",
    "states of inner samplers": "dataloader.sampling.sharding:InnerStates",
    # These are parts of datasets.
    "archive": "dataloader.storage.archive:ArchiveSource",
    "boxes": "dataloader.index.box_column:Boxes",
    "cache": "dataloader.storage.cache.cache:Cache",
    "cache in a folder": "dataloader.storage.cache.locations:Folder",
    "cache in a temporary file": "dataloader.storage.cache.locations:Temporary",
    "cache in memory": "dataloader.storage.cache.locations:Memory",
    "cache of downloads": "dataloader.storage.cache.downloads:FileCache",
    "file": "dataloader.storage.spans:file_from_stored",
    "files below a URL": "dataloader.storage.remote.source:UrlSource",
    "lines": "dataloader.index.columns:Lines",
    "local files": "dataloader.storage.folder:FolderSource",
    "local storage": "dataloader.storage.local:LocalStorage",
    "Parquet shards": "dataloader.index.shards.parquet:ParquetTable",
    "paths": "dataloader.index.columns:Paths",
    "remote storage": "dataloader.storage.remote.storage:RemoteStorage",
    "secret": "dataloader.core.credentials:recall",
    "steps of Preprocess": "dataloader.vision.preprocessing.pipeline:pipeline_from_stored",
    "strings": "dataloader.core.rows:Strings",
    "tar shards": "dataloader.index.shards.tars:TarTable",
}
