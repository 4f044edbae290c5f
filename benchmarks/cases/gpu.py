"""Photos onto a GPU, and through ResNet-50 in mixed precision, from one worker to all cores.

One model serves all settings, which take turns. `--device cpu` only checks that this case works.
"""

import gc
import multiprocessing
import signal
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torchvision.models import resnet50

import dataloader
from benchmarks.harness import Entry, Stopwatch, Table, take_turns
from benchmarks.peers import Contender, installed
from benchmarks.styles import Usual
from benchmarks.workloads import (
    MEAN,
    SIZE,
    STD,
    Files,
    Work,
    photo_steps,
    photo_transform,
    repeated,
)
from dataloader.core.machine import count_cores

WARM_UP_ROUNDS = 2
MOST_COUNTS = 5
MANY_WORKERS = 16  # Beyond this, deep queues of floats would take tens of gigabytes.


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
    mean = torch.tensor(MEAN, device=device)[:, None, None]
    std = torch.tensor(STD, device=device)[:, None, None]
    for x, y in for_ever(torch.utils.data.DataLoader(images, batch, True, **options)):
        x = x.to(device, non_blocking=True)
        y = y.to(device, non_blocking=True)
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


CONTENDERS = {
    "dataloader": Contender("dataloader", ours, [{"backend": "thread"}, {"backend": "process"}]),
    "dataloader, own dataset": Contender(
        "dataloader", ours, [{"backend": "process", "own_dataset": True}]
    ),
    "torch": Contender(
        "torch",
        theirs,
        [{"floats": f, "prefetch_factor": p} for f in ("device", "worker") for p in (2, 4)],
    ),
    "DALI": Contender("nvidia.dali", dali, [{"prefetch_queue_depth": depth} for depth in (2, 4)]),
    "no loading": Contender("torch", no_loading, [{}]),
}


@dataclass(frozen=True)
class Job:
    work: Work
    device: str
    batch: int
    workers: int
    seconds: float


@dataclass(frozen=True)
class Rates:
    """These are images per second onto the device, and through the training step."""

    loaded: float
    trained: float


def training_step(device):
    torch.backends.cudnn.benchmark = True
    model = resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    is_old = device != "cpu" and torch.cuda.get_device_capability(device) < (8, 0)
    half = torch.float16 if is_old else torch.bfloat16

    def step(x, y):
        with torch.autocast(torch.device(device).type, half, enabled=device != "cpu"):
            scores = model(x.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, y % 1000)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def wait_for(device):
    if device != "cpu":
        torch.cuda.synchronize(device)


def speed(batches, step, job, warm_up, at_once):
    """Whole rounds of the workers are timed, since their batches arrive together."""
    for x, y in islice(batches, warm_up):
        assert x.shape == (job.batch, 3, SIZE, SIZE) and x.dtype == torch.float32, x.shape
        step(x, y)
    count = 0
    wait_for(job.device)
    watch = Stopwatch()
    while watch.seconds() < job.seconds:
        for x, y in islice(batches, at_once):
            step(x, y)
            count += job.batch
    wait_for(job.device)
    return count / watch.seconds()


def measure(job, entry, step):
    """The first batches are slow, and loading alone leaves none in stock for the steps."""
    make = CONTENDERS[entry.loader].make
    try:
        batches = make(job.work, job.device, job.batch, job.workers, **entry.setting)
        loaded = speed(batches, lambda x, y: None, job, WARM_UP_ROUNDS * job.workers, job.workers)
        trained = speed(batches, step, job, 2, min(job.workers, MANY_WORKERS))
        rates = Rates(loaded=loaded, trained=trained)
        del batches
    except RuntimeError as error:
        if entry.loader != "torch":
            raise
        # In a container, its larger batches may not fit into /dev/shm.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch would raise again for each worker.
        print(f"{job.workers} workers, {entry} failed: {error}", file=sys.stderr)
        rates = Rates(loaded=0, trained=0)
    gc.collect()  # The workers end before the next ones start.
    print(f"{job.workers} workers, {entry}: {rates}", file=sys.stderr)
    return rates


def best_rates(names, job, turns, step):
    """Return each loader's medians. Each of the two is that of the setting that is best for it."""
    entries = [Entry(name, setting) for name in names for setting in CONTENDERS[name].settings]
    if job.workers > MANY_WORKERS:
        entries = [entry for entry in entries if entry.setting.get("floats") != "worker"]
    found = take_turns({entry: partial(measure, job, entry, step) for entry in entries}, turns)
    best = {}
    for name in names:
        own = [found[entry] for entry in entries if entry.loader == name]
        best[name] = Rates(
            loaded=max(figures.field("loaded").median for figures in own),
            trained=max(figures.field("trained").median for figures in own),
        )
    return best


def worker_counts(cores):
    """One worker and all cores come first, in case the time runs out."""
    steps = min(cores.bit_length(), MOST_COUNTS) - 1
    between = [round(cores ** (step / steps)) for step in range(1, steps)]
    return list(dict.fromkeys([1, cores, *between]))


def times(ours, theirs):
    return f"{ours / theirs:.2f}x" if theirs else "It failed"


def run(settings):
    device = settings.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no GPU. With `--device cpu`, this case only checks that it works.")
    multiprocessing.set_start_method("fork", force=True)  # Both loaders start soonest with it.
    batch = settings.batch_size or (4 if device == "cpu" else 128)
    turns = settings.turns or 3
    counts = settings.workers or worker_counts(count_cores())
    names = [name for name in installed(CONTENDERS) if name != "no loading"]
    names = [name for name in names if name != "DALI" or not settings.no_peers]
    step = training_step(device)
    with tempfile.TemporaryDirectory() as folder:
        # Epochs are long, so that their starts hardly count.
        repeats = 64 * max(counts) * batch // len(dataloader.read_index(settings.photos)) + 1
        work = Work("photos", repeated(settings.photos, repeats, Path(folder, "index.txt")))
        job = partial(Job, work=work, device=device, batch=batch, seconds=settings.seconds or 5)
        alone = best_rates(["no loading"], job(workers=1), turns, step)["no loading"]
        name = "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
        print(f"On {name}, with torch {torch.__version__} and batches of {batch}:")
        print(f"without loading, ResNet-50 takes {alone.trained / batch:.2f} steps a second.")
        table = Table(
            "Workers", "Loader", "Images/s onto the device", "Ours is", "Steps/s", "Ours is"
        )
        for workers in counts:
            found = best_rates(names, job(workers=workers), turns, step)
            our_rates = found["dataloader"]
            for name, rates in found.items():
                table.row(
                    workers,
                    name,
                    f"{rates.loaded:,.0f}",
                    times(our_rates.loaded, rates.loaded),
                    f"{rates.trained / batch:.2f}",
                    times(our_rates.trained, rates.trained),
                )
