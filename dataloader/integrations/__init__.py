"""Keeping this library's loader under accelerate and the Hugging Face Trainer."""

from dataloader.integrations.accelerate import prepare
from dataloader.integrations.trainer import TrainerMixin

__all__ = ["TrainerMixin", "prepare"]
