"""A user's transform with the steps around its conversion to an array done in one pass."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from PIL import Image

from dataloader.core.dataset import Unsupported
from dataloader.sampling.context import image_counts
from dataloader.vision.decode import require_sound
from dataloader.vision.disguise import original_type
from dataloader.vision.kernel import Form, Kernel, Plan
from dataloader.vision.sample import SampleRenderer
from dataloader.vision.snapshot import Snapshot
from dataloader.vision.trials import find_kernel

# A translator needs its framework, so it is imported only for a `Compose` from one of these.
_TRANSLATORS = {
    "torchvision.transforms": "dataloader.integrations.torchvision.runs",
    "torchvision.transforms.v2": "dataloader.integrations.torchvision.runs",
    "paddle.vision.transforms": "dataloader.integrations.paddle_vision",
}
_PATIENCE = 16  # After this many calls in a row without fusing, only some calls try it.
_RETRY_EVERY = 256


class Run(NamedTuple):
    """The steps from `start` up to `end`, which turn an RGB image into an array or a tensor."""

    start: int
    end: int
    # This draws and adds the operations. If it returns False, it has drawn nothing.
    add_to: Callable[[Plan], bool]
    form: Form


class Translation(NamedTuple):
    steps: Sequence[Callable[..., Any]]  # Nested lists are flattened.
    watched: Sequence[Any]  # The translation holds until one of these objects changes.
    longest: Run | None
    values: Run | None  # This is the part of it that moves no pixel and draws nothing.
    obstacle: str  # This names the first step that runs as written, if any does.
    takes_several: bool = False  # If so, a step treats an image alike whatever comes with it.


class Translator(Protocol):
    def translate_runs(self, transform: Any, kernel: Kernel) -> Translation: ...


def fuse(transform: Any) -> Any:
    """Return a faster form of a transform, with the same random draws and the same values.

    It is called on a PIL image, and is fastest on one from `open_image`. Later changes to
    `transform` count. If nothing in it can be fused, the result is `transform` itself.

    Args:
        transform: A `Compose` of torchvision or Paddle, or any other callable.
    """
    if not callable(transform):
        raise TypeError(f"transform must be callable, not {transform!r}")
    if find_translator(transform) is None or Fuser().translate(transform).longest is None:
        return transform
    return FusedTransform(transform)


class FusedTransform:
    def __init__(self, transform: Any) -> None:
        self.transform, self._cached_fuser = transform, Fuser()

    def __call__(self, *inputs: Any) -> Any:
        return self._cached_fuser.call(self.transform, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles name this class, and hold nothing but the transform."""
        return FusedTransform, (self.transform,)

    def __repr__(self) -> str:
        return f"fuse({self.transform!r})"


def as_written(transform: Any) -> Any:
    return transform.transform if type(transform) is FusedTransform else transform


def find_translator(transform: Any) -> Translator | None:
    kind = original_type(transform)
    for home, translator in _TRANSLATORS.items() if kind.__name__ == "Compose" else ():
        if getattr(sys.modules.get(home), "Compose", None) is kind:
            return import_module(translator)
    return None


class Fuser:
    """Calls one `Compose`, and translates it again when it has changed. It does not keep it."""

    def __init__(self) -> None:
        self._latest: tuple[Snapshot, Translation] | None = None
        self._misses = 0
        # A transform that changes all the time must not cost more than this many seconds.
        self._allowance = 1.0

    def call(self, transform: Any, inputs: tuple[Any, ...]) -> Any:
        counts = image_counts()
        counts.transformed += 1
        self._misses += 1
        self._allowance += 1e-6
        is_resting = self._misses > _PATIENCE and self._misses % _RETRY_EVERY
        found = None if is_resting else self._current(transform)
        if found is not None and found.obstacle:
            counts.note(found.obstacle)
        several = len(inputs) != 1
        if found is None or (several and not (inputs and found.takes_several)):
            return original_type(transform).__call__(transform, *inputs)
        run = found.values if several or _is_unread(inputs[0]) else found.longest
        if several and run is not None and found.longest and run.start > found.longest.start:
            counts.note("with a mask or boxes beside the image, crops and resizes run as written")
        if run is None:
            return original_type(transform).__call__(transform, *inputs)
        steps = found.steps
        inputs = _apply(steps[: run.start], inputs)
        if (fused := _render(run, inputs[0])) is None:
            inputs = _apply(steps[run.start :], inputs)
        else:
            counts.fused, self._misses = counts.fused + 1, 0
            # The steps may have work to do on a mask or boxes, and need an image beside those.
            stand_in = (Image.new("RGB", (1, 1)), *inputs[1:]) if several else ()
            others = _apply(steps[run.start : run.end], stand_in)[1:] if several else ()
            inputs = _apply(steps[run.end :], (fused, *others))
        return inputs if several else inputs[0]

    def translate(self, transform: Any) -> Translation:
        translator, kernel = find_translator(transform), find_kernel()
        assert translator is not None
        if isinstance(kernel, Unsupported):
            return Translation((), (), None, None, kernel.reason)
        return translator.translate_runs(transform, kernel)

    def _current(self, transform: Any) -> Translation | None:
        if (latest := self._latest) is not None and latest[0].holds():
            return latest[1]
        if self._allowance < 0:
            image_counts().note("the transform changes too often to be fused")
            return None
        began, found = perf_counter(), self.translate(transform)
        self._latest = Snapshot(found.watched), found._replace(watched=())
        if latest is not None:
            self._allowance = min(self._allowance, 0.2) - (perf_counter() - began)
        return found


def _apply(steps: Sequence[Callable[..., Any]], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    several = len(inputs) > 1
    for step in steps:
        inputs = step(*inputs) if several else (step(inputs[0]),)
    return inputs


def _is_unread(image: Any) -> bool:
    """Its file may be damaged, and has to raise between the same two random draws as ever."""
    return isinstance(image, Image.Image) and bool(vars(image).get("tile"))


def _render(run: Run, image: Any) -> Any:
    """Return None if the steps have to run as they are written."""
    kernel = find_kernel()
    if not (isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")):
        reason = f"the transform is given a {type(image).__name__}, and not one of Pillow's images"
    elif image.mode != "RGB":
        reason = f"the transform is given an image of mode {image.mode}, and not RGB"
    elif isinstance(kernel, Unsupported):
        reason = kernel.reason
    else:
        require_sound(image)
        if 0 not in image.size and run.add_to((renderer := SampleRenderer(image)).plan):
            return run.form.wrap(renderer.render(kernel, run.form.output))
        reason = f"the transform does not suit an image of size {image.size}"
    image_counts().note(reason)
    return None
