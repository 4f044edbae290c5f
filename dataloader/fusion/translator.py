"""What the driver asks of the code that knows one library's transforms."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from dataloader.pixels.output import Form, Output
from dataloader.pixels.plan import Plan


class Role(Enum):
    """What a transform is to the driver."""

    CONVERSION = auto()  # It makes a tensor or an array of an image.
    ON_VALUES = auto()  # It changes a tensor's values, and leaves its order in memory.
    KNOWN = auto()  # It is any other that the translator knows.
    UNKNOWN = auto()


class Refusal(NamedTuple):
    """Why a transform has to run as written."""

    transform: Any
    reason: str  # This continues a sentence that begins with the transform's name.
    remedy: str | None = None
    turned_off: str | None = None  # If it failed a trial, this names it and its library's release.


class Ending(NamedTuple):
    """A conversion and the transforms after it."""

    steps: tuple[Any, ...]  # These are the translator's own.
    output: Output
    form: Form | None  # It is None if only a whole batch can be made.


class BesideLabels(NamedTuple):
    """The steps that treat an image alike, whether or not a mask or boxes come with it."""

    start: int
    end: int
    ending: Ending


class Translator:
    """A *step* is the translator's own form of one transform. The driver only passes steps on."""

    nothing_to_fuse = ""  # This is the obstacle of a transform that has no run and no refusal.

    def __init__(self, mode: str = "RGB") -> None:
        self.mode = mode  # Its steps take and give images in this mode, which is RGB or L.

    def for_grey(self) -> "Translator":
        return type(self)("L")

    def knows(self, transform: Any) -> bool:
        """Whether it may be worth fusing when it is called on its own."""
        raise NotImplementedError

    def parts_of(self, transform: Any) -> Sequence[Any]:
        """Return the transforms in a container that the translator takes care of."""
        raise NotImplementedError

    def is_compose(self, transform: Any) -> bool:
        """Whether all that it does is to call its `transforms`, one after another."""
        raise NotImplementedError

    def role_of(self, transform: Any) -> Role:
        raise NotImplementedError

    def translate_step(self, transform: Any) -> Any:
        """Return the step of a transform from one image to another, or a `Refusal`.

        None lets it run as written without counting as an obstacle.
        """
        raise NotImplementedError

    def translate_ending(self, transforms: Sequence[Any]) -> Ending | Refusal:
        raise NotImplementedError

    def planner(self, steps: Sequence[Any]) -> Callable[[Plan], bool]:
        """Return what makes the steps' draws and adds their operations to a plan.

        If that returns False, it has drawn nothing, and the transforms run as written.
        """
        raise NotImplementedError

    def watched(self, transform: Any) -> list[Any]:
        """List the objects and classes whose attributes the translation depends on."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Say what keeps any transform from being fused at present."""
        return None

    def is_light(self, transform: Any) -> bool:
        """Whether it is quicker as written on a small image."""
        return False

    def with_fused_parts(self, transform: Any) -> Any:
        """Return what to call in place of a transform that is in no run."""
        return transform

    def beside_labels(self, transform: Any, flat: Sequence[Any]) -> BesideLabels | None:
        return None

    def within(self, transform: Any) -> Iterator[Any]:
        """Yield a transform and all that it is composed of."""
        yield transform
        for part in self.parts_of(transform):
            yield from self.within(part)


def title_of(transform: Any) -> str:
    return str(getattr(transform, "__name__", type(transform).__name__))
