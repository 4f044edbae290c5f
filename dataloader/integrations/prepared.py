"""The loaders that `prepare` returns, with what accelerate expects of them."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any, ClassVar

import torch.utils.data as base

from dataloader.core.compiling import uncompiled
from dataloader.core.errors import DataLoaderError
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys, stored_value
from dataloader.engine.base import BaseLoader
from dataloader.engine.config import LoaderConfig
from dataloader.engine.iterator import ClosingIterator, LoaderIterator
from dataloader.integrations.dispatch import Deal, Dealer, DealMaker, share_deal
from dataloader.torch.loader import DataLoader
from dataloader.workers.postprocessing import finish_in_step


class LoopState(Enum):
    """What has become of a loader's latest loop."""

    NONE = 1  # There has been none since its state was loaded, or it has ended.
    OPEN = 2
    LEFT = 3

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return stored_value("state of a loop", self.value)


class PreparedLoader(DataLoader[Any]):
    """What accelerate's gradient accumulation, metrics and checkpoints expect of a loader."""

    _stored_as: ClassVar[Keys] = {
        "_data_rank": "data rank",
        "_epochs_ahead": "epochs ahead",
        "_loop": "loop",
        "_delivered": None,  # A copy is in no loop, so it has read nothing ahead.
    }

    _is_accelerate_prepared = True
    end_of_dataloader = False

    gradient_state: Any
    total_batch_size: int | None
    drawn_seed = False  # A seed that was drawn here gives way to that of a loaded state.
    _delivered: Any = None  # This is the place from before reading ahead.
    _data_rank: int | None = None
    _epochs_ahead: int | None = 0  # This is added to a trainer's epoch, and None until it is known.

    _loop = LoopState.NONE
    has_trained = False  # If so, a prepared model has changed during one of its loops.
    weights_version: Callable[[], object] = staticmethod(lambda: None)

    @uncompiled
    def __iter__(self) -> Any:
        batches = super().__iter__()
        return _Batches(self, batches.__next__, batches)

    @property
    def remainder(self) -> int:
        """The samples of the last step that `gather_for_metrics` keeps."""
        is_padded = self.total_batch_size and not getattr(self.batch_sampler, "drop_last", False)
        if is_padded and not isinstance(self.dataset, base.IterableDataset):
            with suppress(TypeError):  # A sampler need not have a length.
                keys = getattr(getattr(self.batch_sampler, "batch_sampler", None), "sampler", None)
                return len(self.dataset if keys is None else keys) % (self.total_batch_size or 1)
        return -1

    def set_epoch(self, epoch: int) -> None:
        if self._epochs_ahead is None:
            state = self.state_dict()
            self._epochs_ahead = state["epoch"] + state["complete"] - epoch
        super().set_epoch(epoch + self._epochs_ahead)

    def _loader_config(self, running: bool) -> LoaderConfig:
        config = super()._loader_config(running)
        order = replace(
            config.order, sets_dataset_epoch=True, read_ahead=1, data_rank=self._data_rank
        )
        return replace(config, order=order)

    def state_dict(self) -> dict[str, Any]:
        if self._delivered is None:
            return self._state_at(self._place())
        state = self._state_at(self._delivered)
        return {**state, "complete": True} if self.end_of_dataloader else state

    def _place(self) -> Any:
        return self._loader_bookmark()

    def _state_at(self, place: Any) -> dict[str, Any]:
        return self._loader_state(place)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.drawn_seed and type(state_dict.get("seed")) is int:
            self.seed = state_dict["seed"]
        super().load_state_dict(state_dict)
        self._delivered = None
        self._loop = LoopState.NONE

    def get_sampler(self) -> Any:
        return self.sampler


class DispatchedLoader(PreparedLoader):
    """The loader of an iterable dataset among several processes. The first reads for all."""

    _stored_as: ClassVar[Keys] = {
        "_skip": "skip",
        "_samples_of_step": "samples of step",
        "_dealer": None,
    }

    is_reader: bool
    share: int
    shares: int
    _dealer: Dealer | None = None
    _skip = 0  # The next loop drops this many steps, which the loaded state has had.
    _samples_of_step = -1

    @uncompiled
    def __iter__(self) -> Any:
        config = super()._loader_config(running=True)
        results = BaseLoader.__iter__(self) if self.is_reader else None
        dealer = None
        if results is not None:
            dealer = Dealer(results, self._maker(), self._loader_bookmark, self._skip)
        self._skip = 0
        self._dealer = dealer and weakref.proxy(dealer)
        return _Shares(self, partial(share_deal, dealer), results, config)

    def cycle(self) -> Any:
        return _Cycle(self)

    @property
    def remainder(self) -> int:
        return self._samples_of_step

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "fit" in state_dict:
            fit = dict(state_dict["fit"])
            if "skip" not in state_dict:  # Such a state counts the samples of one share.
                fit["batch_size"] *= self.shares
            state_dict = {**state_dict, "fit": fit}
        super().load_state_dict(state_dict)
        self._skip = state_dict.get("skip", 0)
        self._dealer = None

    def _place(self) -> Any:
        with suppress(ReferenceError):
            if self._dealer is not None:
                return self._dealer.place()
        return self._loader_bookmark(), self._skip

    def _state_at(self, place: Any) -> dict[str, Any]:
        bookmark, skip = place
        return {**self._loader_state(bookmark), "skip": skip}

    def _maker(self) -> DealMaker:
        return DealMaker(self.collate_fn, self.batch_size, self.shares)

    def _loader_config(self, running: bool) -> LoaderConfig:
        config = super()._loader_config(running=False)
        maker = self._maker()
        spec = replace(config.spec, batched=True, batch_size=maker.size, collate_fn=maker)
        order = replace(config.order, spec=replace(spec, sends_levels=False), data_rank=0)
        return replace(config, order=order, postprocessor=None)


class _Cycle(ClosingIterator):
    def __init__(self, loader: DispatchedLoader) -> None:
        self._loader = loader
        self._batches: _Batches | None = iter(loader)

    def __next__(self) -> Any:
        for _ in range(3):  # A resumed epoch may have no batch left.
            if self._batches is None:
                raise StopIteration
            with suppress(StopIteration):
                return next(self._batches)
            self._batches = iter(self._loader)
        raise DataLoaderError("cannot cycle over an epoch without batches")

    def close(self) -> None:
        batches = self._batches
        self._batches = None
        if batches is not None:
            batches.close()


class _Batches(ClosingIterator):
    """Reads one batch ahead, since accelerate must know the last batch when it gets it."""

    def __init__(
        self, loader: PreparedLoader, read: Callable[[], Any], batches: LoaderIterator | None
    ) -> None:
        self._loader = loader
        self._next = read
        self._batches = batches
        self._ahead: list[Any] = []  # It holds at most one pair, with a batch or an error.
        self._is_closed = False
        self._weights = loader.weights_version()
        loader.end_of_dataloader = False
        loader._delivered = None
        loader._loop = LoopState.OPEN
        loader.gradient_state._add_dataloader(loader)
        self._leave = weakref.finalize(self, _leave, loader.gradient_state, weakref.ref(loader))

    @uncompiled
    def __next__(self) -> Any:
        loader = self._loader
        if self._is_closed:
            raise StopIteration
        loader.has_trained = loader.has_trained or loader.weights_version() != self._weights
        batch, error = self._ahead.pop() if self._ahead else self._read()
        loader._delivered = None
        if error is not None:
            if isinstance(error, StopIteration):
                self.close()
                loader._loop = LoopState.NONE
            try:
                raise error
            finally:
                del error  # Otherwise this frame and the traceback would keep each other alive.
        loader._delivered = loader._place()
        self._ahead.append(self._read())
        if isinstance(self._ahead[0][1], StopIteration):
            loader.end_of_dataloader = True
        return batch

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        self._is_closed = True
        self._ahead.clear()
        if self._batches is not None:
            self._batches.close()
        self._leave()

    def _read(self) -> tuple[Any, Exception | None]:
        try:
            return self._next(), None
        except StopIteration:
            return None, StopIteration()  # The old one's traceback would hold this iterator.
        except Exception as error:
            return None, error


class _Shares(_Batches):
    """This process's batch of each step. It is finished here, as no worker has made it."""

    _loader: DispatchedLoader

    def __init__(
        self,
        loader: DispatchedLoader,
        read: Callable[[], Deal],
        batches: LoaderIterator | None,
        config: LoaderConfig,
    ) -> None:
        super().__init__(loader, read, batches)
        self._config = config

    @uncompiled
    def __next__(self) -> Any:
        step: Deal = super().__next__()
        self._loader._samples_of_step = step.samples
        batch = step.batches[self._loader.share]
        config = self._config
        if config.spec.pinning is not None:
            batch = config.spec.pinning.pin(batch)
        if config.postprocessor is None:
            return batch
        seed = mix_seed(config.options.seed or 0, self._loader.share, *step.place)
        return finish_in_step(config.postprocessor, batch, seed)


def _leave(gradient_state: Any, reference: "weakref.ref[PreparedLoader]") -> None:
    loader = reference()
    if loader is not None:
        loader._loop = LoopState.LEFT
        with suppress(ValueError):  # accelerate has been reset meanwhile.
            gradient_state._remove_dataloader(loader)
