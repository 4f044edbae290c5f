"""Training jobs that log their batches, and can be killed: `jobs.py JOB FOLDER JSON`."""

import json
import os
import pickle
import random
import signal
import sys
import threading
import warnings
from inspect import signature
from itertools import islice
from pathlib import Path
from unittest import mock

import torch

import dataloader
from dataloader.resume.checkpoint import Checkpoint

SIZE, BATCH, EPOCHS = 22, 3, 3


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return {"x": torch.tensor([index, random.randrange(10**6)], dtype=torch.float32)}


class Flow(torch.utils.data.IterableDataset):
    """Has no length."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return (
            {"x": torch.tensor([index, self.epoch], dtype=torch.float32)} for index in range(11)
        )


def log(file, batch):
    with open(f"{file}.{os.environ.get('RANK', os.environ.get('LOCAL_RANK', 0))}", "a") as out:
        print(json.dumps(batch.int().tolist()), file=out)


def die():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def lightning(folder, name, kill=None, resume=None, workers=0, ranks=1, awkward=False):
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            if self.global_step == kill:
                die()
            if awkward:  # with a shorter loader, which Lightning cycles
                batch = {"x": torch.cat([part["x"] for part in batch])}
            log(folder / name, batch["x"])
            return self.layer(batch["x"]).mean() * 0

        def configure_optimizers(self):
            if awkward:  # this starts the loader before Lightning has read its state
                assert self.trainer.estimated_stepping_batches == 24 // ranks
            return torch.optim.SGD(self.parameters(), lr=0)

    save = pl.pytorch.callbacks.ModelCheckpoint
    steps = save(folder / f"{name}-steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    epochs = save(folder / f"{name}-epochs", "{step}", save_top_k=-1)
    own = torch.Generator().manual_seed(0)
    weighted = dataloader.WeightedRandomSampler([1] * SIZE, SIZE, generator=own)
    order = {"sampler": weighted} if awkward else {"shuffle": True}
    loader = dataloader.DataLoader(
        Noisy(), BATCH, **order, num_workers=workers, persistent_workers=workers > 0, seed=1
    )
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=EPOCHS,
        callbacks=[steps, epochs],
        logger=False,
        enable_progress_bar=False,
    )
    short = dataloader.DataLoader(
        dataloader.Subset(Noisy(), range(6)), 1 if ranks > 1 else 2, True, seed=2
    )
    loaders = [loader, short] if awkward else loader
    safely = {"weights_only": True} if "weights_only" in signature(trainer.fit).parameters else {}
    trainer.fit(Model(), loaders, ckpt_path=resume and folder / resume, **safely)
    used = trainer.train_dataloader[0] if awkward else trainer.train_dataloader
    assert type(used) is dataloader.DataLoader and used.seed == 1
    del trainer, used
    assert not any("listener" in t.name for t in threading.enumerate())


def fit_briefly(folder, loaders, resume=None, estimates=False, limits=None, **saving):
    """Two epochs in this process. Returns the batches, and the trainer."""
    import lightning as pl

    batches = []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            batches.append([part["x"].tolist() for part in batch])
            return self.layer(batch[0]["x"]).mean()

        def configure_optimizers(self):
            assert not estimates or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), lr=0)

    save = pl.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)
    limits = {"max_epochs": 2, **(limits or {})}
    trainer = pl.Trainer(accelerator="cpu", callbacks=[save], logger=False, **limits)
    trainer.fit(Model(), loaders, ckpt_path=resume and folder / resume)
    return batches, trainer


def lightning_exact(folder, stream, estimates):
    def fit(name, resume=None, every=None, **limits):
        loader = dataloader.DataLoader(Jittery() if stream else Noisy(), BATCH, not stream, seed=1)
        saving = {"every_n_train_steps": every}
        return fit_briefly(folder / name, [loader], resume, estimates, limits, **saving)

    class Jittery(Flow):
        def __iter__(self):
            return ({"x": torch.tensor([at, random.random()])} for at in range(SIZE))

    folder /= f"{stream}-{estimates}"
    whole, _ = fit("whole", every=1)
    assert len(whole) == 16 and whole[:8] != whole[8:]
    for step in (3, 7, 8, 10):
        assert fit("again", folder / f"whole/step={step}.ckpt")[0] == whole[step:], step
    for step in (3, 8, 11):
        _, trainer = fit("cut", max_steps=step)
        trainer.save_checkpoint(folder / "cut/after.ckpt")
        for name in (f"step={step}", "after"):
            for limits in ({"max_steps": 16}, {}):
                found, _ = fit("again", folder / f"cut/{name}.ckpt", **limits)
                assert found == whole[step:], (step, name, limits, len(found))
    fit("twice", folder / "whole/step=8.ckpt", every=1)  # Lightning's own counts now disagree.
    assert fit("again", folder / "twice/step=10.ckpt")[0] == whole[10:]


def lightning_last_step(folder, stream_first):
    def loaders():
        both = [dataloader.DataLoader(Noisy(), 6, True, seed=1), dataloader.DataLoader(Flow(), 3)]
        return both[::-1] if stream_first else both

    folder /= str(stream_first)
    whole, _ = fit_briefly(folder, loaders(), every_n_train_steps=4)
    assert len(whole) == 8
    assert fit_briefly(folder, loaders(), "step=4.ckpt")[0] == whole[4:]


def lightning_subclass(folder, resume, **saving):
    class Tagged(dataloader.DataLoader):
        tag = None

        def state_dict(self):
            return {"base": super().state_dict(), "tag": "saved"}

        def load_state_dict(self, state):
            self.tag = state["tag"]
            super().load_state_dict(state["base"])

    def loader():
        own = torch.Generator().manual_seed(0)
        return Tagged(Noisy(), 6, sampler=dataloader.RandomSampler(Noisy(), generator=own), seed=1)

    folder /= f"{resume}-{len(saving)}"
    whole, _ = fit_briefly(folder, [loader()], **saving)
    assert fit_briefly(folder, [again := loader()], f"step={resume}.ckpt")[0] == whole[resume:]
    assert again.tag == "saved"


def tensor_parallel(folder, kind):
    from accelerate import Accelerator
    from torch.distributed.device_mesh import init_device_mesh
    from transformers import Trainer, TrainingArguments

    from dataloader.integrations import TrainerMixin, prepare

    class Mixed(TrainerMixin, Trainer):
        pass

    class Stream(Flow):
        def __iter__(self):
            return ({"x": torch.tensor([i, random.randrange(10**6)])} for i in range(SIZE))

    def check(loader):
        rows = torch.cat([batch["x"].view(-1, 2) for batch in loader])
        assert sorted(rows[:, 0].tolist()) == list(range(SIZE))
        first, second = accelerator.gather(rows).split(SIZE)
        assert torch.equal(first, second)

    accelerator = Accelerator(cpu=True)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=(kind,))
    with mock.patch.object(Accelerator, "torch_device_mesh", mesh):
        torch.manual_seed(accelerator.process_index)
        check(prepare(accelerator, dataloader.DataLoader(Noisy(), BATCH, True)))
        check(prepare(accelerator, dataloader.DataLoader(Noisy(), None, True)))
        check(prepare(accelerator, dataloader.DataLoader(Stream(), BATCH)))
        arguments = TrainingArguments(
            folder, use_cpu=True, dataloader_pin_memory=False, remove_unused_columns=False
        )
        trainer = Mixed(torch.nn.Linear(2, 1), arguments, train_dataset=Noisy())
        check(trainer.get_train_dataloader())


def hugging_face(folder, name, kill=None, resume=None, workers=0, stream=False):
    import transformers

    from dataloader.integrations import TrainerMixin

    class Model(torch.nn.Linear):
        def forward(self, x):
            if self.training:
                if trainer.state.global_step == kill:
                    die()
                log(folder / name, x)
            return {"loss": super().forward(x).mean() * 0, "x": x}

    class Trainer(TrainerMixin, transformers.Trainer):
        pass

    arguments = transformers.TrainingArguments(
        folder / f"{name}-steps",
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=2,
        num_train_epochs=EPOCHS,
        max_steps=5 if stream else -1,
        save_steps=1,
        dataloader_num_workers=workers,
        dataloader_pin_memory=False,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(Model(2, 1), arguments, train_dataset=Flow() if stream else Noisy())
    trainer.train(resume and str(folder / resume))
    assert isinstance(trainer.callback_handler.train_dataloader, dataloader.DataLoader)
    assert trainer.predict(Noisy()).predictions[1][:, 0].tolist() == list(range(SIZE))
    assert trainer.predict(Flow()).predictions[1][:, 0].tolist() == list(range(11))


def accelerate(folder, name, stop=None, resume=None, workers=0):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    torch.manual_seed(accelerator.process_index + 10 * bool(resume))
    loader = prepare(accelerator, dataloader.DataLoader(Noisy(), BATCH, True, num_workers=workers))
    assert accelerator.prepare(loader) is loader
    if resume:
        accelerator.load_state(folder / resume)
    for epoch in range(2):
        gathered = []
        for step, batch in enumerate(loader, 1):
            with accelerator.accumulate():
                log(folder / name, batch["x"])
            gathered += accelerator.gather_for_metrics(batch["x"])[:, 0].tolist()
            if (epoch, step) == (0, stop):
                accelerator.save_state(folder / f"{name}-state")
        assert accelerator.sync_gradients
    assert sorted(gathered) == list(range(SIZE))

    with mock.patch.object(Checkpoint, "to_dict", side_effect=AssertionError):
        assert len(list(loader)) == len(loader)

    some = prepare(accelerator, dataloader.DataLoader(range(12), 2, sampler=range(7)))
    assert [i for batch in some for i in accelerator.gather_for_metrics(batch)] == list(range(7))

    flow = prepare(accelerator, dataloader.DataLoader(Flow(), BATCH))
    with flow.cycle() as batches, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        list(islice(batches, 5))
        state, expected = flow.state_dict(), next(batches)["x"]
        flow.load_state_dict(state)
        assert torch.equal(next(flow.cycle())["x"], expected)

    flow = prepare(accelerator, dataloader.DataLoader(Flow(), BATCH))
    assert [{batch["x"][0, 1].item() for batch in flow} for _ in range(2)] == [{0}, {1}]
    gathered = [row for batch in flow for row in accelerator.gather_for_metrics(batch["x"])]
    assert [int(row[0]) for row in gathered] == list(range(11))


class Clocked(torch.utils.data.IterableDataset):
    """Each worker's share has its own length, and an order that no other process can know."""

    def __init__(self, shuffles):
        self.shuffles = shuffles

    def __iter__(self):
        info = dataloader.get_worker_info()
        rows = [*(range(SIZE + 1) if info is None else [range(5), range(5, SIZE + 1)][info.id])]
        return iter(random.Random().sample(rows, len(rows)) if self.shuffles else rows)


def accelerate_streams(folder):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    accelerator = Accelerator(cpu=True)
    warnings.filterwarnings("ignore", "resuming reads")

    def make(shuffles, workers, size=2, **options):
        loader = dataloader.DataLoader(Clocked(shuffles), size, num_workers=workers, **options)
        return prepare(accelerator, loader)

    for workers in (0, 2):
        found = [accelerator.gather_for_metrics(x) for x in make(True, workers)]
        assert sorted(torch.cat(found).tolist()) == list(range(SIZE + 1))
    found = [accelerator.gather_for_metrics([x]) for x in make(True, 2, None)]
    assert sorted(x for pair in found for x in pair) == list(range(SIZE + 1))
    options = {"seed": 0, "batch_transform": lambda x: x + torch.rand(())}
    loader, whole, states = make(False, 2, **options), [], []
    for batch in loader:
        whole.append(batch.tolist())
        states.append(loader.state_dict())
    for taken, state in enumerate(states, 1):
        (again := make(False, 2, **options)).load_state_dict(state)
        assert [batch.tolist() for batch in again] == whole[taken:], taken
    try:
        list(prepare(accelerator, dataloader.DataLoader(Clocked(False), 2, collate_fn=chr)))
    except (TypeError, dataloader.DataLoaderError) as error:
        assert "integer" in str(error)
    else:
        raise AssertionError("every process gets the error")


def accelerate_left_early(folder, trains, evaluation_first):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    def make():
        accelerator = Accelerator(cpu=True)
        loaders = [prepare(accelerator, dataloader.DataLoader(range(8), 2)) for _ in range(2)]
        model = accelerator.prepare(torch.nn.Linear(1, 1))
        return accelerator, model, *loaders[:: -1 if evaluation_first else 1]

    accelerator, model, training, evaluation = make()
    for step, _ in enumerate(training):
        if trains:
            torch.nn.init.zeros_(model.weight)
        if step == 1:
            next(iter(evaluation))
            accelerator.save_state(folder / "inside")
            break
    accelerator.save_state(folder / "after")
    for name in ("inside", "after"):
        accelerator, _, training, evaluation = make()
        accelerator.load_state(folder / name)
        assert (len(list(training)), len(list(evaluation))) == (2, 4), name
    (folder / "after/loader_0_state_0.pt").unlink()
    try:
        accelerator.load_state(folder / "after")
    except dataloader.DataLoaderError as error:
        assert "no state for loader_0" in str(error)
    else:
        raise AssertionError("a missing state is refused")


def shared_out_loader(kind):
    weighted = torch.utils.data.WeightedRandomSampler([1] * SIZE, SIZE, replacement=False)
    batches = torch.utils.data.BatchSampler(weighted, BATCH, False)
    order = {
        "keys": {"sampler": dataloader.ShardedSampler(weighted), "batch_size": BATCH},
        "batches": {"batch_sampler": dataloader.ShardedSampler(batches)},
        "buckets": {"batch_sampler": dataloader.BucketBatchSampler(range(SIZE), max_tokens=50)},
    }
    return dataloader.DataLoader(Noisy(), **order[kind], num_workers="auto")


def lightning_shared_out(folder, kind):
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            log(folder / f"{kind}-{self.current_epoch}", batch["x"][:, 0])
            return self.layer(batch["x"]).mean() * 0

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True)
    trainer.fit(Model(), shared_out_loader(kind))


def lightning_predicting(folder):
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def predict_step(self, batch):
            log(folder / "predicted", batch["x"][:, 0])

    batches = dataloader.BatchSampler(dataloader.ShardedSampler([4, 5, 6, 7]), 2, False)
    trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", barebones=True)
    trainer.predict(Model(), dataloader.DataLoader(Noisy(), batch_sampler=batches))


def accelerate_shared_out(folder, kind):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    loader = prepare(Accelerator(cpu=True), shared_out_loader(kind))
    for epoch in range(2):
        for batch in loader:
            log(folder / f"{kind}-{epoch}", batch["x"][:, 0])


def accelerate_pickled(folder):
    from accelerate import Accelerator

    from dataloader.integrations import prepare

    loader = prepare(Accelerator(cpu=True), dataloader.DataLoader(range(8), 2, True, seed=1))
    with iter(loader) as batches:
        next(batches)
    stored = pickle.dumps(loader)
    assert b"dataloader.resume" not in stored and b"dataloader.integrations.prepared" not in stored
    loaded = pickle.loads(stored)
    assert loaded.state_dict()["batches"] == 0
    assert [batch.tolist() for batch in loaded] == [batch.tolist() for batch in loader]


if __name__ == "__main__":
    torch.set_num_threads(1)
    for options in json.loads(sys.argv[3]):
        globals()[sys.argv[1]](Path(sys.argv[2]), **options)
    if torch.distributed.is_initialized():
        # A thread of gloo's that frees a tensor while Python shuts down aborts the process.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
