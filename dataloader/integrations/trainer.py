"""The Hugging Face Trainer on this library's loader."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch

from dataloader.core.errors import escaped
from dataloader.integrations.accelerate import convert, read_state, save_state
from dataloader.integrations.prepared import PreparedLoader
from dataloader.resume.checkpoint import CheckpointError


class TrainerMixin:
    """Make the Hugging Face Trainer use this library's loader, and resume it exactly.

    List it first, as in `class MyTrainer(TrainerMixin, transformers.Trainer)`. Its methods
    override the Trainer's own, and you need not call them.

    Attributes:
        loader_options: More arguments for the training loader, such as `on_error`.
    """

    loader_options: Mapping[str, Any] = MappingProxyType({})
    args: Any
    accelerator: Any

    __loader: PreparedLoader | None = None
    __checkpoint: str | None = None

    def get_train_dataloader(self) -> Any:
        if not hasattr(super(), "get_resumed_dataloader"):
            raise ImportError(
                "TrainerMixin needs transformers 5.25 or later, and to be listed first"
            )
        self.__loader = self.__convert(self.__base().get_train_dataloader(), self.loader_options)
        return self.__loader

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        return self.__convert(self.__base().get_eval_dataloader(*args, **kwargs), {})

    def get_test_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        return self.__convert(self.__base().get_test_dataloader(*args, **kwargs), {})

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        state = read_state(self.__checkpoint or "", "loader", self.args.process_index)
        if state is None:
            raise CheckpointError(
                f"{escaped(str(self.__checkpoint))} has no state for the loader, so the samples "
                "that its epoch has left are not known. To start that epoch's data again, set "
                "ignore_data_skip=True"
            )
        dataloader.load_state_dict(state)
        if isinstance(dataloader.dataset, torch.utils.data.IterableDataset):
            # Without a length, the Trainer counts its passes from 0 again.
            dataloader._epochs_ahead = None
        return dataloader

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        self.__checkpoint = checkpoint
        self.__base()._load_optimizer_and_scheduler(checkpoint)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Save the loader first, so that no checkpoint that the Trainer finishes is without it."""
        trainer: Any = self
        if self.__loader is not None:
            step = f"checkpoint-{trainer.state.global_step}"
            folder = os.path.join(trainer._get_output_dir(trial), step)
            save_state(self.__loader.state_dict(), folder, "loader", self.args.process_index)
        self.__base()._save_checkpoint(model, trial)

    def __base(self) -> Any:
        return super()

    def __convert(self, theirs: Any, options: Mapping[str, Any]) -> PreparedLoader:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return convert(self.accelerator, theirs, {"seed": seed, **options})
