"""Photos onto a GPU, and through ResNet-50 in mixed precision, from one worker to all cores.

Every setting runs in a process of its own. `--device cpu` only checks that this script works.
"""

import argparse
import statistics
import sys
import tempfile
import time
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torchvision.models import resnet50

import dataloader
from benchmarks.contenders import Files, photo_steps, photo_transform
from benchmarks.harness import in_own_process, repeated
from benchmarks.images import is_installed
from benchmarks.styles import Usual
from benchmarks.workloads import MEAN, SIZE, STD, Work
from dataloader._machine import count_cores

WARM_UP = 10  # batches


def for_ever(loader):
    return chain.from_iterable(repeat(loader))


def ours(work, device, batch, workers, backend, own_dataset=False):
    transform = photo_transform(floats=True)
    if own_dataset:
        images = Usual(*work.rows(), transform)
    else:
        images = dataloader.ImageListDataset(work.index, transform=transform)
    options = {"num_workers": workers, "persistent_workers": True, "drop_last": True}
    return for_ever(
        dataloader.DataLoader(images, batch, True, backend=backend, device=device, **options)
    )


def theirs(work, device, batch, workers, floats, prefetch_factor):
    """torch is at its best when bytes cross the bus and the device makes the floats."""
    options = {"num_workers": workers, "persistent_workers": True, "drop_last": True}
    options.update(pin_memory=device != "cpu", prefetch_factor=prefetch_factor)
    images = Files(work, photo_steps(floats=floats == "worker"))
    mean, std = (torch.tensor(values, device=device)[:, None, None] for values in (MEAN, STD))
    for x, y in for_ever(torch.utils.data.DataLoader(images, batch, True, **options)):
        x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
        yield x if floats == "worker" else x.float().div_(255).sub_(mean).div_(std), y


def dali(work, device, batch, workers, prefetch_queue_depth):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    paths, labels = work.rows()
    number = None if device == "cpu" else torch.device(device).index or 0
    options = {"device_id": number, "prefetch_queue_depth": prefetch_queue_depth}

    @pipeline_def(batch_size=batch, num_threads=workers, **options)
    def graph():
        data, y = fn.readers.file(
            files=paths, labels=labels, shuffle_after_epoch=True, name="files"
        )
        x = fn.decoders.image_random_crop(data, device="cpu" if number is None else "mixed")
        scaling = {"mean": [255 * m for m in MEAN], "std": [255 * s for s in STD]}
        x = fn.resize(x, size=(SIZE, SIZE))
        x = fn.crop_mirror_normalize(x, dtype=types.FLOAT, mirror=fn.random.coin_flip(), **scaling)
        return x, y if number is None else y.gpu()

    batches = DALIGenericIterator(graph(), ["x", "y"], reader_name="files", auto_reset=True)
    return ((found["x"], found["y"].long().ravel()) for (found,) in for_ever(batches))


def no_loading(work, device, batch, workers):
    labels = torch.zeros(batch, dtype=torch.int64, device=device)
    return repeat((torch.randn(batch, 3, SIZE, SIZE, device=device), labels))


# Each has its function, and the settings worth trying.
CONTENDERS = {
    "dataloader": (ours, [{"backend": "thread"}, {"backend": "process"}]),
    "dataloader, own dataset": (ours, [{"backend": "process", "own_dataset": True}]),
    "torch": (
        theirs,
        [{"floats": f, "prefetch_factor": p} for f in ("device", "worker") for p in (2, 4)],
    ),
    "DALI": (dali, [{"prefetch_queue_depth": depth} for depth in (2, 4)]),
    "no loading": (no_loading, [{}]),
}


def training_step(device):
    torch.backends.cudnn.benchmark = True
    model = resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(x, y):
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu"):
            scores = model(x.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, y % 1000)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def rate(batches, step, device, batch, workers, seconds):
    def finish():
        if device != "cpu":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    # What the workers have loaded ahead must not count, nor must a part of a round of them.
    for x, y in islice(batches, WARM_UP + 4 * workers):
        assert x.shape == (batch, 3, SIZE, SIZE) and x.dtype == torch.float32, x.shape
        step(x, y)
    start, count = finish(), 0
    while time.perf_counter() < start + seconds:
        for x, y in islice(batches, workers):
            step(x, y)
            count += batch
    return count / (finish() - start)


def measure(index, name, setting, device, batch, workers, seconds):
    """Images per second onto the device, and then through the training step."""
    batches = CONTENDERS[name][0](Work("photos", index), device, batch, workers, **setting)
    steps = (lambda x, y: None), training_step(device)
    return [rate(batches, step, device, batch, workers, seconds) for step in steps]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a text file that lists photos and their labels")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--workers", type=int, nargs="+", help="by default 1, 2, 4 and so on")
    parser.add_argument("--seconds", type=float, default=5, help="for each figure in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no GPU")

    cores = count_cores()
    counts = arguments.workers or sorted({cores, *(2**n for n in range(cores.bit_length()))})
    names = [name for name in CONTENDERS if name != "no loading"]
    if not is_installed("nvidia.dali"):
        print("DALI is left out: install the `bench` extra to measure it.")
        names.remove("DALI")
    with tempfile.TemporaryDirectory() as folder:
        # Epochs are long, so that their starts hardly count.
        times = (
            64 * max(counts) * arguments.batch // len(dataloader.read_index(arguments.index)) + 1
        )
        index = repeated(arguments.index, times, Path(folder, "index.txt"))

        def best(names, workers):
            """Each loader's medians for its best settings. The rounds alternate, against drift."""
            entries = [(name, setting, []) for name in names for setting in CONTENDERS[name][1]]
            options = arguments.device, arguments.batch, workers, arguments.seconds
            for number in range(arguments.rounds):
                for name, setting, rates in entries[:: -1 if number % 2 else 1]:
                    rates.append(in_own_process(measure, index, name, setting, *options))
                    print(f"{workers} workers, {name} {setting}: {rates[-1]}", file=sys.stderr)
            found = dict.fromkeys(names, (0, 0))
            for name, _, rates in entries:
                medians = map(statistics.median, zip(*rates, strict=True))
                found[name] = tuple(map(max, found[name], medians))
            return found

        _, alone = best(["no loading"], 1)["no loading"]
        print(f"Without loading, ResNet-50 takes {alone / arguments.batch:.2f} steps a second.\n")
        print("| Workers | Loader | Images/s onto the device | Ours is | Steps/s | Ours is |")
        print("|---" * 6 + "|")
        for workers in counts:
            found = best(names, workers)
            for name, (loaded, trained) in found.items():
                our_loaded, our_trained = found["dataloader"]
                print(
                    f"| {workers} | {name} | {loaded:,.0f} | {our_loaded / loaded:.2f}x "
                    f"| {trained / arguments.batch:.2f} | {our_trained / trained:.2f}x |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
