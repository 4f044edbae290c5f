"""Each loader, with the settings worth trying for it.

A contender takes the work and one setting, and returns a function that yields one epoch of
`(images, labels)`. Its library is imported only in the process that measures it.
"""

from itertools import cycle

import numpy as np
from PIL import Image

from benchmarks.workloads import BATCH, MEAN, SIZE, STD, WORKERS, digit_bytes, plain_digit
from dataloader.vision.preprocess import random_box


def our_loader(work, cache=None, transform=None, **options):
    """Photos go through the same torchvision transform as in torch's loader."""
    from dataloader import DataLoader, ImageListDataset, Preprocess

    if transform is None and work.name == "digits":
        transform = Preprocess(SIZE, interpolation="lanczos", channels="bgr")
    elif transform is None:
        transform = photo_transform(floats=True)
    images = ImageListDataset(work.index, transform=transform, cache=cache)
    return DataLoader(images, BATCH, work.shuffle, **{"num_workers": WORKERS, **options})


def ours(work, **options):
    return our_loader(work, **options).__iter__


class Files:
    def __init__(self, work, load):
        self.paths, self.labels = work.rows()
        self.load = load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.load(self.paths[row]), self.labels[row]


def photo_transform(floats):
    from torchvision import transforms as t

    ending = [t.ToTensor(), t.Normalize(MEAN, STD, inplace=True)] if floats else [t.PILToTensor()]
    return t.Compose([t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip(), *ending])


def photo_steps(floats):
    steps = photo_transform(floats)
    return lambda path: steps(Image.open(path).convert("RGB"))


def torch_loader(work, floats, prefetch_factor):
    """With floats made in the loop, workers send a quarter of the bytes."""
    import torch

    late = floats == "loop"
    if work.name == "digits":
        load = digit_bytes if late else plain_digit
    else:
        load = photo_steps(floats=not late)
    torch.set_num_threads(1)  # or its threads would compete with the workers
    loader = torch.utils.data.DataLoader(
        Files(work, load),
        BATCH,
        work.shuffle,
        num_workers=WORKERS,
        persistent_workers=True,
        prefetch_factor=prefetch_factor,
        multiprocessing_context="fork",
    )
    out = torch.empty(BATCH, 3, SIZE, SIZE)
    mean, std = torch.tensor(MEAN)[:, None, None], torch.tensor(STD)[:, None, None]

    def epoch():
        for x, y in loader:
            if late:
                x = out[: len(x)].copy_(x).div_(255)
                if work.name == "photos":
                    x.sub_(mean).div_(std)
            yield x, y

    return epoch


def dali(work, prefetch_queue_depth):
    from nvidia.dali import fn, pipeline_def, types

    paths, labels = work.rows()

    @pipeline_def(
        batch_size=BATCH,
        num_threads=WORKERS,
        device_id=None,
        prefetch_queue_depth=prefetch_queue_depth,
    )
    def graph():
        data, y = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=work.shuffle)
        if work.name == "digits":
            x = fn.decoders.image(data, output_type=types.BGR)
            x = fn.resize(x, size=(SIZE, SIZE), interp_type=types.INTERP_LANCZOS3)
            scaling = {"mean": 0.0, "std": 255.0}
        else:
            x = fn.decoders.image_random_crop(data, output_type=types.RGB)
            x = fn.resize(x, size=(SIZE, SIZE))
            scaling = {"mean": [255 * m for m in MEAN], "std": [255 * s for s in STD]}
            scaling["mirror"] = fn.random.coin_flip()
        return fn.crop_mirror_normalize(x, dtype=types.FLOAT, output_layout="CHW", **scaling), y

    pipeline = graph()
    pipeline.build()

    def epoch():
        # Its own lists of tensors, without the copy that its framework iterators make.
        for _ in range(0, len(paths), BATCH):
            yield pipeline.run()

    return epoch


def float_maker(work, spare):
    """From batches of bytes to floats, in warm memory, since fresh pages are slow."""
    scale = (1 / 255 / np.float32(STD))[:, None, None]
    shift = (np.float32(MEAN) / np.float32(STD))[:, None, None]
    buffers = cycle([np.ones((BATCH, 3, SIZE, SIZE), np.float32) for _ in range(spare)])

    def to_floats(x):
        x = np.moveaxis(x, -1, -3)
        out = next(buffers)[: len(x)]
        if work.name == "digits":
            return np.multiply(x[..., ::-1, :, :], np.float32(1 / 255), out=out)
        return np.subtract(np.multiply(x, scale, out=out), shift, out=out)

    return to_floats


def spdl(work, task):
    """FFmpeg decodes, crops, resizes and flips. A thread takes an image or a batch at a time."""
    import spdl.io as sio
    from spdl.pipeline import PipelineBuilder

    rows, to_floats = list(zip(*work.rows(), strict=True)), float_maker(work, spare=8)
    rng = np.random.default_rng()

    def load(row):
        packets = sio.demux_image(row[0])
        steps = f"scale={SIZE}:{SIZE}:flags=lanczos"
        if work.name == "photos":
            x, y, w, h = random_box((packets.width, packets.height), rng)
            steps = f"crop={w}:{h}:{x}:{y},scale={SIZE}:{SIZE}:flags=bilinear"
            steps += ",hflip" if rng.random() < 0.5 else ""
        return sio.decode_packets(packets, filter_desc=f"{steps},format=rgb24"), row[1]

    def collate(samples):
        frames, labels = zip(*samples, strict=True)
        return to_floats(sio.to_numpy(sio.convert_frames(list(frames)))), np.array(labels)

    def epoch():
        order = rng.permutation(len(rows)) if work.shuffle else range(len(rows))
        plan = PipelineBuilder().add_source(rows[at] for at in order)
        options = {
            "concurrency": WORKERS,
            "output_order": "completion" if work.shuffle else "input",
        }
        if task == "image":
            plan = plan.pipe(load, **options).aggregate(BATCH).pipe(collate)
        else:
            plan = plan.aggregate(BATCH).pipe(lambda some: collate(map(load, some)), **options)
        pipeline = plan.add_sink(2).build(num_threads=WORKERS)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def mlx_data(work, floats, prefetch):
    """It has one resize filter and no float conversion, so NumPy finishes the job."""
    import mlx.data as dx

    rows = dx.buffer_from_vector(
        [{"x": p.encode(), "y": y} for p, y in zip(*work.rows(), strict=True)]
    )
    to_floats = float_maker(work, spare=1 if floats == "loop" else prefetch + 2)

    def epoch():
        data = (rows.shuffle() if work.shuffle else rows).load_image("x")
        if work.name == "photos":
            data = data.image_random_area_crop("x", (0.08, 1.0), (3 / 4, 4 / 3))
        data = data.image_resize("x", SIZE, SIZE)
        if work.name == "photos":
            data = data.image_random_h_flip("x", 0.5)
        data = data.batch(BATCH)
        if floats == "worker":
            data = data.key_transform("x", to_floats)
        for batch in data.ordered_prefetch(prefetch, WORKERS):
            yield to_floats(batch["x"]) if floats == "loop" else batch["x"], batch["y"]

    return epoch


# Name: the module that it needs, the contender, its settings.
CONTENDERS = {
    "dataloader": ("dataloader", ours, [{"persistent_workers": p} for p in (True, False)]),
    "dataloader, cached": ("dataloader", ours, [{"persistent_workers": True, "cache": "memory"}]),
    "torch": (
        "torchvision",
        torch_loader,
        [{"floats": f, "prefetch_factor": p} for f in ("worker", "loop") for p in (2, 4)],
    ),
    "DALI": ("nvidia.dali", dali, [{"prefetch_queue_depth": depth} for depth in (2, 4)]),
    "SPDL": ("spdl.io", spdl, [{"task": task} for task in ("image", "batch")]),
    "mlx-data": (
        "mlx.data",
        mlx_data,
        [{"floats": f, "prefetch": p} for f in ("worker", "loop") for p in (2, 4)],
    ),
}
