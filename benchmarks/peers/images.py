"""Each loader, with the settings worth trying for it.

A contender takes the work and one setting, and returns a function that yields one epoch of
`(images, labels)`. Its library is imported only in the process that measures it.
"""

import math
import tarfile
import tempfile
from itertools import cycle

import numpy as np

from benchmarks.peers import Contender
from benchmarks.workloads import (
    BATCH,
    MEAN,
    SIZE,
    STD,
    WORKERS,
    Files,
    digit_bytes,
    our_loader,
    photo_steps,
    plain_digit,
)


def ours(work, **options):
    return our_loader(work, **options).__iter__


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
    mean = torch.tensor(MEAN)[:, None, None]
    std = torch.tensor(STD)[:, None, None]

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


def random_crop(width, height, rng):
    """Return FFmpeg's filter for a box that is drawn as `RandomResizedCrop` draws it."""
    for _ in range(10):
        area = width * height * (0.08 + 0.92 * rng.random())
        aspect = (4 / 3) ** (2 * rng.random() - 1)
        across = round(math.sqrt(area * aspect))
        down = round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left = int(rng.random() * (width - across + 1))
            top = int(rng.random() * (height - down + 1))
            return f"crop={across}:{down}:{left}:{top}"
    # Without a corner, FFmpeg takes the centre.
    return f"crop={min(width, round(height * 4 / 3))}:{min(height, round(width * 4 / 3))}"


def spdl(work, task):
    """FFmpeg decodes, crops, resizes and flips. A thread takes an image or a batch at a time."""
    import spdl.io as sio
    from spdl.pipeline import PipelineBuilder

    rows = list(zip(*work.rows(), strict=True))
    to_floats = float_maker(work, spare=8)
    rng = np.random.default_rng()

    def load(row):
        packets = sio.demux_image(row[0])
        steps = f"scale={SIZE}:{SIZE}:flags=lanczos"
        if work.name == "photos":
            crop = random_crop(packets.width, packets.height, rng)
            steps = f"{crop},scale={SIZE}:{SIZE}:flags=bilinear"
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


def turboloader(work, **options):
    """It reads only tar files, so the rows are packed into one first."""
    import turboloader as turbo

    paths, labels = work.rows()
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(f"{folder.name}/images.tar", "w") as archive:
        for row, path in enumerate(paths):
            archive.add(path, f"{row:07}.jpg")
    loader = turbo.DataLoader(
        f"{folder.name}/images.tar",
        batch_size=BATCH,
        num_workers=WORKERS,
        shuffle=work.shuffle,
        image_size=SIZE,
        output_format="pytorch",
        transform=turbo.ImageNetNormalize(),
        train_aug=True,
        **options,
    )
    labels = np.array(labels)

    def epoch(folder=folder):  # The folder lasts as long as this function does.
        for images, about in loader:
            yield images, labels[about["indices"]]

    return epoch


CONTENDERS = {
    "dataloader": Contender("dataloader", ours, [{"persistent_workers": p} for p in (True, False)]),
    "dataloader, cached": Contender(
        "dataloader", ours, [{"persistent_workers": True, "cache": "memory"}]
    ),
    "torch": Contender(
        "torchvision",
        torch_loader,
        [{"floats": f, "prefetch_factor": p} for f in ("worker", "loop") for p in (2, 4)],
    ),
    "DALI": Contender("nvidia.dali", dali, [{"prefetch_queue_depth": depth} for depth in (2, 4)]),
    "SPDL": Contender("spdl.io", spdl, [{"task": task} for task in ("image", "batch")]),
    "mlx-data": Contender(
        "mlx.data",
        mlx_data,
        [{"floats": f, "prefetch": p} for f in ("worker", "loop") for p in (2, 4)],
    ),
    "TurboLoader": Contender(
        "turboloader",
        turboloader,
        [{"antialias": a, "prefetch_batches": p} for a in (True, False) for p in (2, 4)],
        reads_png=False,  # It serves black images in their place.
    ),
}
