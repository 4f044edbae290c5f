"""The peers that read shards, each under torch's loader or its own subclass of that."""

import io
import shutil
import tempfile
from functools import partial

import torch
from PIL import Image
from torchvision import transforms as t

from benchmarks.harness import Stopwatch
from benchmarks.peers import Contender
from benchmarks.storage_files import SHARDS
from benchmarks.workloads import BATCH, MEAN, SIZE, STD, WORKERS, photo_transform

OPTIONS = {"batch_size": BATCH, "num_workers": WORKERS, "prefetch_factor": 4}


def load(steps, data):
    return steps(Image.open(io.BytesIO(data)).convert("RGB"))


def webdataset_loader(place, floats):
    import webdataset

    shards = webdataset.WebDataset(f"{place}/{{0..{SHARDS - 1}}}.tar", shardshuffle=SHARDS)
    samples = shards.shuffle(1000).to_tuple("jpg", "cls")
    samples = samples.map_tuple(partial(load, photo_transform(floats)), int)
    loader = torch.utils.data.DataLoader(samples, persistent_workers=True, **OPTIONS)
    return loader.__iter__


def datasets_loader(place, floats, streaming):
    """Without `streaming`, it first converts the files to Arrow, which is not timed."""
    import datasets

    files = [f"{place}/{n}.parquet" for n in range(SHARDS)]
    steps = photo_transform(floats)
    rows = datasets.load_dataset(
        "parquet", data_files=files, split="train", streaming=streaming, cache_dir=f"{place}/arrow"
    )

    def transform(batch):
        return {**batch, "image": [steps(image.convert("RGB")) for image in batch["image"]]}

    if streaming:
        rows = rows.shuffle(buffer_size=1000).cast_column("image", datasets.Image(decode=False))
        rows = rows.map(lambda row: {"pixels": load(steps, row["image"]["bytes"])})
        rows = rows.remove_columns("image")
    else:
        rows = rows.with_transform(transform)
    loader = torch.utils.data.DataLoader(
        rows, shuffle=not streaming, persistent_workers=True, **OPTIONS
    )
    return lambda: ((batch.get("pixels", batch.get("image")), batch["label"]) for batch in loader)


def litdata_loader(place, floats, kind):
    """Each epoch has an empty cache, or it would not read from the server."""
    import litdata

    # It has no option for a server without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    steps = partial(load, photo_transform(floats))
    if kind == "jpeg":
        crop = t.Compose([t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip()])
        scale = t.Compose([t.ConvertImageDtype(torch.float32), t.Normalize(MEAN, STD, True)])

        def steps(image):
            image = t.functional.pil_to_tensor(image) if isinstance(image, Image.Image) else image
            image = crop(image[:3]).expand(3, -1, -1)
            return scale(image) if floats else image

    keys = {"aws_access_key_id": "any", "aws_secret_access_key": "any", "region_name": "us-east-1"}

    def epoch():
        cache = tempfile.mkdtemp()
        samples = litdata.StreamingDataset(
            f"s3://bucket/litdata-{kind}",
            cache,
            shuffle=True,
            storage_options={"endpoint_url": place.removesuffix("/bucket"), **keys},
            transform=lambda row: (steps(row["image"]), row["label"]),
        )
        try:
            yield from litdata.StreamingDataLoader(samples, **OPTIONS)
        finally:
            shutil.rmtree(cache)

    return epoch


PEERS = {
    "WebDataset": Contender("webdataset", webdataset_loader, [{}]),
    "datasets": Contender("datasets", datasets_loader, [{"streaming": False}, {"streaming": True}]),
    "litdata": Contender("litdata", litdata_loader, [{"kind": "bytes"}, {"kind": "jpeg"}]),
}


def speed(peer, place, floats, setting, count):
    """Return the samples per second of the second epoch. The loop makes any missing floats."""
    torch.set_num_threads(1)
    epoch = PEERS[peer].make(place, floats, **setting)
    out = torch.empty(BATCH, 3, SIZE, SIZE)
    mean = torch.tensor(MEAN)[:, None, None]
    std = torch.tensor(STD)[:, None, None]
    for _ in range(2):
        seen = 0
        watch = Stopwatch()
        for images, _ in epoch():
            if not floats:
                out[: len(images)].copy_(images).div_(255).sub_(mean).div_(std)
            seen += len(images)
        assert seen == count, (seen, count)
    return count / watch.seconds()
