"""A user's transform in which each run of known steps is one pass, and the rest is as written."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from PIL import Image

from dataloader.core.compiling import is_under_compile
from dataloader.core.dataset import Unsupported
from dataloader.core.steps import FUSED, timed_as
from dataloader.sampling.context import image_counts
from dataloader.vision.decode import require_sound
from dataloader.vision.kernel import Form, Kernel
from dataloader.vision.lazy.pending import LARGE_PIXELS
from dataloader.vision.plan import Plan
from dataloader.vision.sample import SampleRenderer, image_after
from dataloader.vision.snapshot import Snapshot
from dataloader.vision.stand_ins import original_of
from dataloader.vision.trials import find_kernel

# A translator needs its framework, so it is imported only for an object from one of these packages.
_TRANSLATORS = {
    "torchvision.transforms.": "dataloader.integrations.torchvision.runs",
    "timm.data.": "dataloader.integrations.torchvision.runs",
    "paddle.vision.transforms.": "dataloader.integrations.paddle_vision",
}
_PATIENCE = 16  # After this many calls in a row without fusing, only some calls try it.
_RETRY_EVERY = 256

# These are the user's own lists that lead to a step, innermost first, each with an index.
Place = tuple[tuple[Iterable[Any], int], ...]


class Run(NamedTuple):
    """Steps that are fused, from an RGB image up to the step at `end`."""

    end: int
    # This draws and adds the operations. If it returns False, it has drawn nothing.
    add_to: Callable[[Plan], bool]
    form: Form | None  # Without one, the run makes an image.
    draws_first: bool = False  # If so, its steps may draw before they use any pixel.
    is_light: bool = False  # If so, its steps are quicker as written on a small image.


class Translation(NamedTuple):
    watched: Sequence[Any]  # The translation holds until one of these objects changes.
    steps: Sequence[Callable[..., Any]] = ()  # Without any, the transform runs as written.
    places: Sequence[Place] = ()  # There is one for each step.
    runs: Mapping[int, Run] = {}  # They go by the index of their first step.
    # This index and run suit an image that comes with a mask or boxes.
    among_others: tuple[int, Run] | None = None
    obstacle: str = ""  # This names the first step that runs as written, if any does.
    turned_off: frozenset[str] = frozenset()
    has_fused_parts: bool = False  # If so, a step is the copy of a container with fused parts.

    def written_after(self, at: int) -> Iterator[Any]:
        """Yield the steps that follow this one now, whatever has changed since translating."""
        for held, index in self.places[at]:
            yield from islice(held, index + 1, None)


class Translator(Protocol):
    def knows(self, transform: Any) -> bool: ...

    def covered_by(self, transform: Any) -> Iterable[Any]:
        """Return the transforms inside this one that its translation takes care of."""

    def translate_runs(self, transform: Any, kernel: Kernel) -> Translation: ...


def fuse(transform: Any) -> Any:
    """Return a faster form of a transform, with the same random draws and the same values.

    It is called on a PIL image, and is fastest on one from `open_image`. Later changes to
    `transform` count. If nothing in it can be fused, the result is `transform` itself.

    Args:
        transform: A transform of torchvision or timm, a Paddle `Compose`, or any other callable.

    Example:
        >>> from torchvision import transforms as t
        >>> from dataloader import fuse, open_image
        >>> transform = fuse(t.Compose([t.RandomResizedCrop(224), t.ToTensor()]))
        >>> transform(open_image("Data/train/0/0.png").convert("RGB")).shape
        torch.Size([3, 224, 224])
    """
    if not callable(transform):
        raise TypeError(f"transform must be callable, not {transform!r}")
    if find_translator(transform) is None or not Fuser().translate(transform).steps:
        return transform
    return FusedTransform(transform)


class FusedTransform:
    def __init__(self, transform: Any) -> None:
        self.transform, self._cached_fuser = transform, Fuser()

    def __call__(self, *inputs: Any) -> Any:
        if is_under_compile():
            return self.transform(*inputs)
        return self._cached_fuser.call(self.transform, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles name this class, and hold nothing but the transform."""
        return FusedTransform, (self.transform,)

    def __repr__(self) -> str:
        return f"fuse({self.transform!r})"


def as_written(transform: Any) -> Any:
    return transform.transform if type(transform) is FusedTransform else transform


def find_translator(transform: Any) -> Translator | None:
    home = str(getattr(type(transform), "__module__", "")) if callable(transform) else ""
    for package, name in _TRANSLATORS.items():
        if home.startswith(package) and (translator := import_module(name)).knows(transform):
            return translator
    return None


class Fuser:
    """Calls one transform, and translates it again when it has changed. It does not keep it."""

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
        if is_resting or (current := self._current(transform)) is None:
            return original_of(type(transform).__call__)(transform, *inputs)
        (snapshot, found), before = current, counts.fused
        counts.note(found.obstacle)
        counts.turned_off |= found.turned_off
        if found.steps and len(inputs) == 1:
            result, is_fused = _call_alone(found, snapshot, inputs[0])
        elif found.among_others and len(inputs) > 1:
            result, is_fused = _call_among_others(found, snapshot, *found.among_others, inputs)
        else:
            return original_of(type(transform).__call__)(transform, *inputs)
        counts.fused += is_fused or counts.fused > before
        if is_fused or found.has_fused_parts:  # The parts have their own patience.
            self._misses = 0
        return result

    def translate(self, transform: Any) -> Translation:
        translator, kernel = find_translator(transform), find_kernel()
        assert translator is not None
        if isinstance(kernel, Unsupported):
            return Translation((), obstacle=kernel.reason)
        return translator.translate_runs(transform, kernel)

    def _current(self, transform: Any) -> tuple[Snapshot, Translation] | None:
        if (latest := self._latest) is not None and latest[0].holds():
            return latest
        if self._allowance < 0:
            image_counts().note("the transform changes too often to be fused")
            return None
        began, found = perf_counter(), self.translate(transform)
        current = self._latest = Snapshot(found.watched), found._replace(watched=())
        if latest is not None:
            self._allowance = min(self._allowance, 0.2) - (perf_counter() - began)
        return current


def _call_alone(found: Translation, snapshot: Snapshot, value: Any) -> tuple[Any, bool]:
    """Return the result, and whether any run was fused."""
    at, is_fused = 0, False
    while at < len(found.steps):
        run = found.runs.get(at)
        if run is None or _is_passed_over(run, value) or (made := _render(run, value)) is None:
            value, at = found.steps[at](value), at + 1
            # A step may change or replace a later one.
            if at < len(found.steps) and not snapshot.holds():
                for step in found.written_after(at - 1):
                    value = step(value)
                break
        else:
            value, at, is_fused = made, run.end, True
    return value, is_fused


def _call_among_others(
    found: Translation, snapshot: Snapshot, start: int, run: Run, inputs: tuple[Any, ...]
) -> tuple[Any, bool]:
    def apply(steps: Iterable[Callable[..., Any]], values: tuple[Any, ...]) -> tuple[Any, ...]:
        for step in steps:
            values = step(*values)
        return values

    if start:
        image_counts().note("with a mask or boxes beside the image, its first steps run as written")
    for at in range(start):
        inputs = found.steps[at](*inputs)
        if not snapshot.holds():
            return apply(found.written_after(at), inputs), False
    if (made := _render(run, inputs[0])) is None:
        return apply(found.written_after(start), found.steps[start](*inputs)), False
    # The steps may have work to do on a mask or boxes, and need an image beside those.
    _, *others = apply(found.steps[start : run.end], (Image.new("RGB", (1, 1)), *inputs[1:]))
    return apply(found.written_after(run.end - 1), (made, *others)), True


def _is_passed_over(run: Run, image: Any) -> bool:
    if not isinstance(image, Image.Image):
        return False
    # An unread file may be damaged, and has to raise between the same two random draws as ever.
    if run.draws_first and vars(image).get("tile"):
        return True
    return run.is_light and image.width * image.height < LARGE_PIXELS


@timed_as(FUSED)
def _render(run: Run, image: Any) -> Any:
    """Return None if the steps have to run as they are written."""
    kernel = find_kernel()
    if not (isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")):
        reason = f"the transform is given a {type(image).__name__}, and not one of Pillow's images"
    elif image.mode != "RGB":
        reason = f"the transform is given an image of mode {image.mode}, and not RGB"
    elif isinstance(kernel, Unsupported):
        reason = kernel.reason
    elif run.form is None and "transparency" in image.info:
        reason = "the transform is given an image with a transparent colour"
    else:
        require_sound(image)
        if 0 in image.size:
            pass
        elif run.form is None:
            if run.add_to(plan := Plan(image.size, image.mode)):
                return image_after(plan, image, kernel)
        elif run.add_to((renderer := SampleRenderer(image)).plan):
            return run.form.wrap(renderer.render(kernel, run.form.output))
        reason = f"the transform does not suit an image of size {image.size}"
    image_counts().note(reason)
    return None
