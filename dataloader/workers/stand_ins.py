"""The one table of other libraries' functions that a worker may stand in for.

A row has the function, the arguments that we serve, our version, and its trial.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image, ImageFile

from dataloader.core.stand_ins import StandIn, WhileNeeded, original_of
from dataloader.core.worker_info import process_worker
from dataloader.fusion import adopted
from dataloader.fusion.cached import loading, opencv, pillow, tensors
from dataloader.fusion.cached.access import is_caching
from dataloader.fusion.lazy import grafting
from dataloader.fusion.lazy.files import pillow_differs
from dataloader.workers.inherited import files


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _stack(batch: Any, *, collate_fn_map: Any = None) -> Any:
    return sys.modules["torch"].stack(list(batch))


def _initial_seed(original: Callable[[], int]) -> int:
    for info in process_worker:
        info.looks.add("seed")
    return original()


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


def load_of(plugin: type) -> StandIn:
    """There is one such row for each of Pillow's plugins that has a `load` of its own."""
    return _of_lazy_images(plugin, "load")


def call_of_operator(kind: type) -> StandIn:
    """This serves the image decoders of torchvision and torchcodec, which are torch's operators."""
    return StandIn(kind, "__call__", serves=tensors.serves, ours=tensors.call, wraps=True)


def _open_watched(original: Callable[..., None], image: Any, /, *args: Any, **kwargs: Any) -> None:
    plugin = type(image)
    if "load" in vars(plugin) and loading.is_known(plugin):
        load_of(plugin).install()
    pillow.open_watched(original, image, *args, **kwargs)


def _around(owner: Any, name: str, ours: Callable[..., Any], **more: Any) -> StandIn:
    return StandIn(owner, name, serves=is_caching, ours=ours, wraps=True, **more)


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
    _of_lazy_images(Image.Image, "load"),
    _of_lazy_images(ImageFile.ImageFile, "load"),
]

# These two tables are for a loader with a cache. The first needs the one above.
FOR_CACHE = [
    _around(ImageFile.ImageFile, "__init__", _open_watched, trial=pillow_differs),
    _around(Image.Image, "save", pillow.save, trial=pillow_differs),
]
OF_OPENCV = WhileNeeded(
    [
        _around("cv2", "imread", opencv.imread),
        _around("cv2", "imdecode", opencv.imdecode),
        _around("cv2", "imencode", opencv.imencode),
    ]
)

# A generator that a sample makes from the worker's seed is the user's own, and is left alone.
INITIAL_SEED = WhileNeeded(
    StandIn(module, "initial_seed", serves=_always, ours=_initial_seed, wraps=True)
    for module in ("torch", "torch.random")
)

# A worker that seeks in an inherited file needs an offset of its own there first.
SEEK = StandIn(
    "os", "lseek", serves=files.may_be_log, ours=partial(files.seek_apart, original_of(os.lseek))
)

# Once it sees a worker, torch's collation stacks into new files in /dev/shm, which may be small.
STACK_TENSORS = StandIn(
    "torch.utils.data._utils.collate", "collate_tensor_fn", serves=_always, ours=_stack
)
