"""The same images in each kind of storage. The shards are written by the packages that own them."""

import io
import os
import tarfile
import zipfile

import datasets
import torch
import webdataset
from torchvision import transforms as t

from dataloader import DataLoader, ImageListDataset, read_index
from tests.images import noise, write_images

COUNT, PER_SHARD, PER_GROUP = 40, 16, 5
TARS, PARQUET = "train-{00..02}.tar", "train-*.parquet"
STEPS = t.Compose([t.RandomResizedCrop(12), t.RandomHorizontalFlip(), t.ToTensor()])

datasets.disable_progress_bars()


def picture(seed=0, format="PNG", size=(9, 7)):
    noise(*size, seed=seed).save(file := io.BytesIO(), format)
    return file.getvalue()


def write_shard(path, samples, **options):
    with open(path, "wb") as file, webdataset.TarWriter(file, **options) as shard:
        for number, sample in enumerate(samples):
            shard.write({"__key__": f"s{number}", **sample})
    return path


def write_parquet(path, columns, **features):
    table = datasets.Dataset.from_dict(columns)
    for name, feature in features.items():
        table = table.cast_column(name, feature)
    table.to_parquet(str(path), batch_size=PER_GROUP)
    return path


def write_tar(path, members, **options):
    """Members are pairs of a name or a `TarInfo`, and bytes."""
    with tarfile.open(path, "w", **options) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name) if isinstance(name, str) else name
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def write_all(folder):
    index = write_images(folder, COUNT)
    rows = [
        (path.rpartition(".")[2], (folder / path).read_bytes(), n) for path, n in read_index(index)
    ]
    for shard, start in enumerate(range(0, COUNT, PER_SHARD)):
        part = rows[start : start + PER_SHARD]
        samples = ({"__key__": f"k{n}", kind: data, "cls": n} for kind, data, n in part)
        write_shard(folder / f"train-{shard:02}.tar", samples)
        images = [{"bytes": data, "path": f"{n}.{kind}"} for kind, data, n in part]
        columns = {"image": images, "label": [n for _, _, n in part]}
        write_parquet(folder / f"train-{shard:02}.parquet", columns, image=datasets.Image())
    for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / f"{name}.zip", "w", method) as archive:
            for path in (folder / "img").iterdir():
                archive.write(path, f"img/{path.name}")
    with tarfile.open(folder / "all.tar", "w") as archive:
        archive.add(folder / "img", "./img")
    for path in folder.rglob("*"):  # A time that is only a moment ago cannot stand for a version.
        os.utime(path, (1e9, 1e9))
    return folder


def epoch(images, **options):
    options = {"batch_size": 6, "shuffle": "sampler" not in options, "seed": 1, **options}
    with DataLoader(images, **options) as loader:
        return list(loader)


def loose(folder, transform=STEPS):
    return ImageListDataset(folder / "train.txt", transform=transform)


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert all(torch.equal(a, b) for a, b in zip(one, other, strict=True))
