"""Real ranks that train on uneven streams, and log their batches: `jobs.py FOLDER JSON`."""

import json
import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import dataloader
from tests.integrations.jobs import die
from tests.streams.sources import files

LENGTHS = (23, 2, 0, 11, 6, 3, 9)
EPOCHS = 3


def append(file, value):
    with open(f"{file}.{os.environ['RANK']}", "a") as out:
        print(json.dumps(value), file=out)


def read(file, number):
    append(file, number)
    for at in range(LENGTHS[number]):
        yield np.float32([1000 * number + at])


def dataset(file, mixed=False, **options):
    sources = [partial(read, f"{file}-opened", number) for number in range(len(LENGTHS))]
    stream = dataloader.ShardedStream(sources, shuffle=4, **options)
    rare = list(np.float32([[9000], [9001], [9002]]))
    return dataloader.MixedDataset([stream, rare], [3, 1], length=40) if mixed else stream


def join():
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    return torch.distributed.get_rank()


def plain(folder, name, stop=None, resume=None, mixed=False, **options):
    rank = join()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loader = dataloader.DataLoader(dataset(folder / name, mixed), 3, **options)
    first = steps = 0
    if resume:
        state = torch.load(folder / f"{resume}-state.{rank}", weights_only=True)
        loader.load_state_dict(state)
        first = state["epoch"]
    elif rank == 0:
        next(iter(loader))
    for epoch in range(first, EPOCHS):
        for batch in loader:
            model(batch).sum().backward()
            append(folder / name, [epoch, batch.flatten().int().tolist()])
            steps += 1
            if steps == stop:
                torch.save(loader.state_dict(), folder / f"{name}-state.{rank}")
                die()


def marks(folder):
    """Rank 1 has read its share when rank 0 begins."""
    rank = join()
    sources = [partial(read, folder / "opened", number) for number in (0, 1, 3, 4)]
    stream = dataloader.ShardedStream(sources)
    for turn in (1, 0):
        if rank == turn:
            assert len(list(dataloader.DataLoader(stream, 1, num_workers=1))) == 34
        torch.distributed.barrier()


def disagreements(folder):
    rank = join()
    for stream, workers in (
        (dataset(folder, seed=rank), 0),
        (dataset(folder, pad=False), 1 + rank),
        (dataloader.ShardedStream(files(3, 3)[:: -1 if rank else 1]), 0),
    ):
        loader = dataloader.DataLoader(stream, num_workers=workers)
        if rank == 0:
            iter(loader).close()
        torch.distributed.barrier()
        if rank == 1:
            with pytest.raises(dataloader.DataLoaderError, match="differs between the ranks"):
                iter(loader)


def epochs_apart(folder):
    """Rank 0 runs a loop alone. Then both train, and rank 1 comes second to each batch."""
    rank = join()
    rows = range(40)
    in_order = dataloader.SequentialSampler(rows)
    for loader, is_refused in (
        (dataloader.DataLoader(dataset(folder, seed=7), 3), True),
        (dataloader.DataLoader(rows, 3, sampler=dataloader.DistributedSampler(rows)), True),
        (dataloader.DataLoader(rows, 3, sampler=dataloader.ShardedSampler(in_order)), False),
    ):
        if rank == 0:
            list(loader)
        with iter(loader) as batches:
            next(batches)
            for turn in (0, 1):
                torch.distributed.all_reduce(torch.ones(1))
                if rank == turn == 1 and is_refused:
                    with pytest.raises(
                        dataloader.DataLoaderError, match="0 and another in epoch 1"
                    ):
                        next(batches)
                elif rank == turn:
                    next(batches)
        loader.set_epoch(5)
        for _ in loader:
            torch.distributed.all_reduce(torch.ones(1))


def without_variables(folder):
    """Only the process group knows the ranks, as under `torch.multiprocessing.spawn`."""
    rank = join()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            patch.delenv(name)
        stream = dataloader.ShardedStream([[0], [1]])
        for kind in (dataloader.DataLoader, torch.utils.data.DataLoader):
            assert list(kind(stream, num_workers=1, multiprocessing_context="spawn")) == [rank]


def accelerate(folder, name):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    accelerator = Accelerator(cpu=True)
    loader = prepare(accelerator, dataloader.DataLoader(dataset(folder / name), 3))
    for epoch in range(EPOCHS):
        for batch in loader:
            accelerator.gather(batch)
            append(folder / name, [epoch, batch.flatten().int().tolist()])
    accelerator.dataloader_config.dispatch_batches = False
    theirs = accelerator.prepare(torch.utils.data.DataLoader(dataset(folder / name), 3))
    with pytest.raises(ValueError, match="accelerate would share"):
        list(theirs)


def lightning(folder, name, resume=None, mixed=False):
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            append(folder / name, [self.current_epoch, batch.flatten().int().tolist()])
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    warnings.simplefilter("ignore")
    saver = pl.pytorch.callbacks.ModelCheckpoint(
        folder / f"{name}-steps", "{step}", every_n_train_steps=1, save_top_k=-1
    )
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "logger": False}
    trainer = pl.Trainer(max_epochs=EPOCHS, callbacks=saver, enable_progress_bar=False, **options)
    loader = dataloader.DataLoader(dataset(folder / name, mixed), 3)
    trainer.fit(Model(), loader, ckpt_path=resume and folder / resume)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for options in json.loads(sys.argv[2]):
        globals()[options.pop("job")](Path(sys.argv[1]), **options)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
