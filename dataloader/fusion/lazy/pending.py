"""Pixels that have not been computed yet: a file or an image, and the operations on it.

Waiting pays because a later crop says which pixels of the file are needed at all. It has two costs,
which this file bounds. Where two images come from one, their shared part must be computed only
once. And a small image keeps its whole file alive, so one that lives long is computed after all.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.tally import image_counts
from dataloader.pixels.images import LARGE_PIXELS, Decoded, as_image
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.opened import SoundFile
from dataloader.pixels.ops import FOLDS, Operation
from dataloader.pixels.ops.colour import Grayscale
from dataloader.pixels.ops.filters import Sharpness
from dataloader.pixels.ops.geometry import Resize, ResizeBox
from dataloader.pixels.plan import Plan

_T = TypeVar("_T")
# This does a plan with the kernel, and returns None if the pixels prove flawed.
Render = Callable[[Decoded, Plan], _T | None]

_DEEPEST = 16  # A longer chain of operations is computed, so that nothing recurses far.
_RECENT_BYTES = 64 << 20
_LEAST_BYTES = 1 << 16  # Smaller sources count as this much, which bounds the queue's length.


def note_gain(*sizes: Size) -> None:
    image_counts().gains += any(width * height >= LARGE_PIXELS for width, height in sizes)


class Deferred:
    """A file's pixels that something else provides, such as a cache."""

    weight: int  # It holds about this many bytes.
    latest: "weakref.ref[Pending]"  # Of all that come from it, this was made last.

    def run(self, plan: Plan, render: Render[_T]) -> _T:
        raise NotImplementedError

    def compute(self) -> Decoded:
        raise NotImplementedError


class Recipe:
    """Pixels that Pillow makes when they are needed, which they often never are."""

    def make(self) -> Image.Image:
        raise NotImplementedError


class Derived(NamedTuple):
    parent: "Pending"
    operation: Operation | None  # None makes a copy.


_Content = SoundFile | Deferred | Recipe | Derived | Decoded


class Pending:
    """The pixels of one lazy image. They never change. Only modes L and RGB take operations.

    A chain of these is computed in one go, straight from the file. Where it branches, the shared
    part is computed once and kept.
    """

    def __init__(
        self,
        content: _Content,
        size: Size,
        mode: str,
        kernel: Kernel,
    ) -> None:
        # Threads may share this object, so `content` is read once and replaced whole.
        self.content = content
        self.size = size
        self.mode = mode
        self.kernel = kernel
        self.uses = self.depth = 0
        self._deferred: weakref.ref[Deferred] | None = None
        if isinstance(content, Derived):
            self._deferred = content.parent._deferred
        elif isinstance(content, Deferred):
            self._deferred = weakref.ref(content)
        if self._deferred is not None and (deferred := self._deferred()) is not None:
            deferred.latest = weakref.ref(self)
        # If so, others see the computed pixels too, and nobody may draw on them.
        self.is_shared = isinstance(content, Derived) and content.operation is None
        # This is about how many bytes the start of the chain holds.
        self.weight = 4 * size[0] * size[1]
        self.is_whole_file = isinstance(content, (SoundFile, Deferred))
        if isinstance(content, (SoundFile, Deferred)):
            self.weight = content.weight
        # The first of several views cannot know of the others, so it goes by the file before.
        self.will_branch = self.is_whole_file and _recent.has_branched
        if self.is_whole_file:
            _recent.has_branched = False

    def then(self, operation: Operation | None) -> "Pending":
        if self.depth >= _DEEPEST:
            self.compute()
        self._use()
        size = self.size if operation is None else operation.output_size(self.size)
        is_resampled = isinstance(operation, Resize | ResizeBox) and bool(operation.filter)
        if is_resampled or (operation is not None and type(operation) not in FOLDS):
            note_gain(size, self.size)
        mode = "L" if type(operation) is Grayscale else self.mode
        mode = "RGB" if operation is not None and operation.adds_colour else mode
        child = Pending(Derived(self, operation), size, mode, self.kernel)
        child.depth = self.depth + 1
        child.weight = self.weight
        child.is_whole_file = self.is_whole_file and operation is None
        if size[0] * size[1] < self.size[0] * self.size[1]:
            _recent.add(child)
        return child

    def plan(self) -> tuple["Pending", Plan]:
        """Return where these pixels come from, and a plan that the caller may add to."""
        self._use()
        return self._plan(self.uses > 1 or self.will_branch)

    def run(self, plan: Plan, render: Render[_T]) -> _T:
        """Do a plan that begins with these pixels."""
        content = self.compute() if isinstance(self.content, Recipe) else self.content
        assert not isinstance(content, Derived | Recipe)
        if isinstance(content, Deferred):
            return content.run(plan, render)
        done = render(content.pixels if isinstance(content, SoundFile) else content, plan)
        if done is None:
            done = render(self.compute(), plan)
        assert done is not None
        return done

    def compute(self) -> Decoded:
        """Make the pixels now, and let go of all that they came from."""
        content = self.content
        if isinstance(content, SoundFile):
            whole = self.kernel.run(content.pixels, Plan(self.size, self.mode))
            done = whole or content.format.from_pillow(content.data, content.shrink)
        elif isinstance(content, Deferred):
            done = content.compute()
        elif isinstance(content, Recipe):
            done = content.make()
        elif not isinstance(content, Derived):
            return content
        elif content.operation is None:
            done = content.parent.compute()
        else:
            if type(content.operation) in (Grayscale, Sharpness):
                content.parent.compute()  # Code often goes on to blend these with it.
            start, plan = self._plan(keeps=False)
            done = start.run(plan, self.kernel.run)
        self.content = done
        self.depth = 0
        if self.uses:
            _recent.charge(4 * self.size[0] * self.size[1])
        return done

    def image(self, mode: str) -> Image.Image:
        """Return the pixels in an image that the caller may draw on."""
        done = self.compute()
        image = as_image(done)
        is_shared = image is done and (self.uses or self.is_shared)
        return image.convert(mode) if is_shared or image.mode != mode else image

    def _use(self) -> None:
        self.uses += 1
        if self.is_whole_file and self.uses > 1:
            _recent.has_branched = True

    def _plan(self, keeps: bool) -> tuple["Pending", Plan]:
        start = self
        operations = []
        while not keeps and isinstance(content := start.content, Derived):
            if content.operation is not None:
                operations.append(content.operation)
            start = content.parent
            keeps = start.uses > 1 or start.will_branch
        if keeps:
            start.compute()
        plan = Plan(start.size, start.mode)
        plan.extend(reversed(operations))
        plan.go_on_as(self.mode)
        return start, plan


class _Recent(threading.local):
    """The latest crops and reductions. One that outlives many later files is computed.

    Otherwise a dataset that keeps thumbnails would keep all the files that they came from.
    """

    def __init__(self) -> None:
        self._queue: deque[tuple[weakref.ref[Pending], int]] = deque()
        self._bytes = 0
        self.has_branched = False  # If so, the latest file has been used more than once.

    def add(self, pending: Pending) -> None:
        # The newest two stay, however large: they are the usual crop and its resize.
        while self._bytes > _RECENT_BYTES and len(self._queue) > 1:
            reference, weight = self._queue.popleft()
            self._bytes -= weight
            old = reference()
            if old is not None:
                old.compute()
        weight = max(pending.weight, _LEAST_BYTES)
        self._queue.append((weakref.ref(pending), weight))
        self._bytes += weight

    def charge(self, weight: int) -> None:
        """Count pixels that have been computed, and that one in the queue may now be holding."""
        if self._queue:
            reference, before = self._queue.pop()
            self._queue.append((reference, before + weight))
            self._bytes += weight


_recent = _Recent()
