"""Keeping this library's loader under accelerate and the Hugging Face Trainer.

The other modules here are internal. They hold all that the fronts know about other libraries.
"""

from typing import TYPE_CHECKING

from dataloader.core import imports as _imports

if TYPE_CHECKING:
    from dataloader.integrations.accelerate import prepare
    from dataloader.integrations.trainer import TrainerMixin

__all__ = ["TrainerMixin", "prepare"]

_imports.export_lazily(__name__, {"accelerate": ["prepare"], "trainer": ["TrainerMixin"]})
