"""The one table of other libraries' functions that a worker may stand in for.

A row has the function, the arguments that we serve, our version, and its trial.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from PIL import Image, ImageFile

from dataloader.core.stand_ins import InnerStandIn, StandIn, WhileNeeded, original_of
from dataloader.core.switch import is_fusing
from dataloader.core.worker_info import process_worker
from dataloader.fusion import adopted, stacking
from dataloader.fusion.cached import loading, pillow
from dataloader.fusion.cached.access import is_caching
from dataloader.fusion.decoders import opencv, tensors
from dataloader.fusion.lazy import canvas, enhancing, grafting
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


def install_for_operators() -> None:
    """The image decoders of torchvision and torchcodec are torch's operators."""
    for kind in tensors.classes_of_operators():
        StandIn(kind, "__call__", serves=tensors.serves, ours=tensors.call, wraps=True).install()


def of_libraries() -> list[StandIn | InnerStandIn]:
    """These rows are beside their functions, since those import torch."""
    if "torchvision.transforms" not in sys.modules:
        return []
    return list(import_module("dataloader.translators.torchvision.functions").rows())


def _open_watched(original: Callable[..., None], image: Any, /, *args: Any, **kwargs: Any) -> None:
    plugin = type(image)
    if "load" in vars(plugin) and loading.is_known(plugin):
        load_of(plugin).install()
    pillow.open_watched(original, image, *args, **kwargs)


def _is_caching_or_fusing(*args: Any, **kwargs: Any) -> bool:
    return is_fusing() or is_caching()


def _of_decoder(name: str, ours: Callable[..., Any]) -> StandIn:
    return StandIn("cv2", name, serves=_is_caching_or_fusing, ours=ours, wraps=True)


def _stack_for_sending(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not args or not stacking.are_plain(args[0]):
        STACK_FOR_SENDING.remove()
        return original(*args, **kwargs)
    axes = [*args[1:], *kwargs.values()]
    is_first_axis = not axes or (
        kwargs.keys() <= {"dim"} and list(map(type, axes)) == [int] and axes == [0]
    )
    stacked = stacking.stack(original, args[0]) if is_first_axis else None
    return original(*args, **kwargs) if stacked is None else stacked


def _around(owner: Any, name: str, ours: Callable[..., Any], **more: Any) -> StandIn:
    return StandIn(owner, name, serves=is_caching, ours=ours, wraps=True, **more)


# Lazy images need these to keep Pillow's own classes.
FOR_LAZY_IMAGES = [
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
    StandIn(
        Image.Image,
        "load",
        serves=grafting.has_pixels_pending,
        ours=grafting.load_lazily,
        trial=pillow_differs,
        wraps=True,
    ),
]

# Every worker installs these too, unless the loader has `fuse=False`. They need the table above.
FOR_SPEED: list[StandIn | InnerStandIn] = [
    InnerStandIn("PIL.Image", "new", canvas.new),
    StandIn(Image.Image, "paste", serves=canvas.is_blank, ours=canvas.paste, wraps=True),
    InnerStandIn("PIL.Image", "blend", enhancing.blend),
    *(
        StandIn(kind, "__init__", enhancing.is_of_lazy_image, enhancing.begin, wraps=True)
        for kind in enhancing.ENHANCERS
    ),
]

# These are for a loader with a cache, and need the first table.
FOR_CACHE = [
    _around(ImageFile.ImageFile, "__init__", _open_watched, trial=pillow_differs),
    _around(Image.Image, "save", pillow.save, trial=pillow_differs),
]

OF_OPENCV = WhileNeeded(
    [
        _of_decoder("imread", opencv.imread),
        _of_decoder("imdecode", opencv.imdecode),
        _around("cv2", "imencode", opencv.imencode),
    ]
)

# This is in place only while a worker process runs the user's `collate_fn`.
STACK_FOR_SENDING = WhileNeeded(
    [StandIn("torch", "stack", serves=stacking.is_offered, ours=_stack_for_sending, wraps=True)]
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
