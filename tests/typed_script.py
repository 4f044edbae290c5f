"""A user's script. `make lint` holds it to `mypy --strict` and to pyright, and never runs it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from typing_extensions import assert_type

import dataloader
from dataloader import (
    BucketBatchSampler,
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    ImageListDataset,
    IterableDataset,
    Preprocess,
    ShardDataset,
    Subset,
    get_worker_info,
    open_image,
    pad_collate,
    random_split,
)
from dataloader.distributed import DistributedSampler as FromSubmodule


class Photos(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*.jpg"))
        self.transform = Preprocess(224, crop="random_resized", flip=0.5)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = open_image(self.paths[index]).convert("RGB")
        return torch.as_tensor(self.transform(image)), int(dataloader.rng().integers(3))


class Stream(IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        info = get_worker_info()
        return iter(range(9) if info is None else range(info.id, 9, info.num_workers))


def as_torch_has_it(loader: torch.utils.data.DataLoader[Any]) -> int:
    return len(loader)


def train(folder: Path) -> None:
    part, _ = random_split(Photos(folder), [0.8, 0.2])
    assert_type(part, Subset[tuple[torch.Tensor, int]])
    assert_type(ConcatDataset([part, part]), ConcatDataset[tuple[torch.Tensor, int]])
    sampler = DistributedSampler(part, 2, 0, pad=False)
    annotated: DistributedSampler[int] = FromSubmodule(part, 2, 0)
    annotated.set_epoch(0)
    with DataLoader(part, 64, sampler=sampler, num_workers="auto", seed=0) as loader:
        loader.set_epoch(as_torch_has_it(loader))
        with iter(loader) as batches:
            for images, labels in batches:
                print(images.shape, labels)
        loader.load_state_dict(loader.state_dict())
        assert_type(loader.stats().wait_share, float)
        print([index for index, _ in loader.skipped], next(loader.cycle()))


def other_data() -> None:
    images = ImageListDataset("train.csv", transform=Preprocess(224), cache="memory")
    train, _ = images.split([0.9, 0.1], stratify=True)
    assert_type(train, ImageListDataset)
    DataLoader(train, batch_size=8, on_error="skip", backend="thread")
    DataLoader(ShardDataset("train-*.tar", Preprocess(224), cache="cache", cache_size=50e9))
    DataLoader(Stream(), batch_size=None)
    buckets = BucketBatchSampler([1, 2], max_tokens=9)
    DataLoader([[1], [2, 3]], batch_sampler=buckets, collate_fn=pad_collate)
    dataloader.Loader(range(9), batch_size=3).close()


def mistakes() -> None:
    """Both checkers report a needless `ignore`, so each of these lines must be an error."""
    DataLoader(Stream(), num_worker=2)  # type: ignore[call-arg]
    DataLoader(Stream(), seed="0")  # type: ignore[arg-type]
    dataloader.DataLoder(Stream())  # type: ignore[attr-defined]
