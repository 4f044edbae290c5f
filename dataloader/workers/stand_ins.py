"""The one table of other libraries' functions that a worker process may stand in for.

A row has the function, the arguments that we serve, our version, and its trial.
"""

import os
import sys
from functools import partial
from typing import Any

from PIL import Image, ImageFile

from dataloader.core.stand_ins import StandIn, original_of
from dataloader.fusion import adopted
from dataloader.fusion.lazy import grafting
from dataloader.fusion.lazy.files import pillow_differs
from dataloader.workers.inherited import files


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _stack(batch: Any, *, collate_fn_map: Any = None) -> Any:
    return sys.modules["torch"].stack(list(batch))


def _of_lazy_images(owner: type, name: str) -> StandIn:
    return StandIn(
        owner, name, serves=grafting.is_lazy, ours=grafting.lazy_method(name), trial=pillow_differs
    )


def call_of(transform_class: type) -> StandIn:
    """There is one such row for each class of a transform that `translators` finds and knows."""
    return StandIn(
        transform_class,
        "__call__",
        serves=partial(adopted.is_adopted, transform_class),
        ours=adopted.call_fused,
    )


# These are for speed. Every worker installs them, unless the loader has `fuse=False`.
FOR_SPEED = [
    _of_lazy_images(Image.Image, "convert"),
    _of_lazy_images(Image.Image, "copy"),
    _of_lazy_images(Image.Image, "__copy__"),
    _of_lazy_images(Image.Image, "crop"),
    _of_lazy_images(Image.Image, "resize"),
    _of_lazy_images(Image.Image, "transpose"),
    _of_lazy_images(Image.Image, "point"),
    _of_lazy_images(Image.Image, "filter"),
    _of_lazy_images(Image.Image, "transform"),
    _of_lazy_images(Image.Image, "tobytes"),
    _of_lazy_images(ImageFile.ImageFile, "load"),
]

# A worker that seeks in an inherited file needs an offset of its own there first.
SEEK = StandIn(
    "os", "lseek", serves=files.may_be_log, ours=partial(files.seek_apart, original_of(os.lseek))
)

# Once it sees a worker, torch's collation stacks into new files in /dev/shm, which may be small.
STACK_TENSORS = StandIn(
    "torch.utils.data._utils.collate", "collate_tensor_fn", serves=_always, ours=_stack
)
