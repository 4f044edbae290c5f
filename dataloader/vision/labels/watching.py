"""Seeing whether transforms that get an image and its label apart keep the two together.

Such code may do anything, so it is watched and not read. After a sample has been made, a test
pattern goes through the same code with the same random numbers, once as the image and once as the
mask. The two results have to lie on each other. That is skipped for most samples of code that has
been seen to draw no random numbers.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Number
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from dataloader.core.context import outside_any_sample
from dataloader.core.generators import IsolatedRNG, States, get_states, global_generators, same
from dataloader.core.sizes import Size
from dataloader.core.tally import Tally
from dataloader.core.worker_info import is_thread, this_worker
from dataloader.vision.labels import patterns
from dataloader.vision.labels.box_moves import are_stretched, corners_in, have_moved
from dataloader.vision.labels.patterns import Painter, Plane, Shape, Verdict, plane_of, shape_of

Transform = Callable[[Any], Any] | None

_MOVED_BOXES = "the target_transform moves the boxes away from what they mark"
_FIRST_RUNS = 24  # With these, a flip of every other image is seen before any sample is given.
_TRIAL_EVERY = 16  # A transform may be changed in place.
_MOST_SHAPES = 4096
_OTHER_PATTERNS = 2
_BLURRED = 0.75  # A result with less than this share of the pattern's edges has been blurred.


class _Route(NamedTuple):
    """How a pattern is made into an image or a mask, and what becomes of that."""

    shape: Shape  # This is the result's.
    transform: Transform = None
    painter: Painter | None = None  # Without one, the pattern stays as it is.

    def run(self, cells: NDArray[np.bool_]) -> Plane:
        if self.transform is None or self.painter is None:
            return cells
        plane = plane_of(self.transform(self.painter.paint(cells)), self.shape)
        return np.zeros(self.shape) if plane is None else plane


class _Results(NamedTuple):
    image: Plane
    mask: Plane
    unmoved: Plane  # This is the pattern itself.

    def digests(self) -> tuple[int, int]:
        return zlib.crc32(self.image.tobytes()), zlib.crc32(self.mask.tobytes())


@dataclass
class _History:
    """What one process has seen of a dataset's two transforms."""

    transforms: tuple[int, int]
    samples: int = 0
    shapes: set[tuple[Shape, ...]] = field(default_factory=set)  # These have passed a trial.
    coarseness: int = 1  # Cells have to be this many times as large to outlast a blur.
    image_varies: bool = False  # If so, one pattern has given different results.
    mask_varies: bool = False
    levels: NDArray[Any] | None = None  # The target_transform keeps these two ids apart.


# These are kept apart from the datasets, whose attributes are pickled and watched for changes.
_histories: "WeakKeyDictionary[Any, _History]" = WeakKeyDictionary()


def apply_apart(
    owner: Any, transform: Transform, image: Any, target_transform: Transform, label: Any
) -> tuple[Any, Any]:
    """Call each transform on its own value, and raise a TypeError if they come apart.

    `label` is a mask or a dict of boxes. Without a `transform`, `image` is not looked at. What has
    been seen is kept for as long as `owner` lives.
    """
    # The inputs are described first, since the transforms may change them in place.
    what = "boxes" if isinstance(label, dict) else "mask"
    shape = shape_of(image if transform else label)
    if shape is None:
        raise _refusal(what, f"the pixels of a {type(image).__name__} cannot be seen")
    as_image = Painter.of_image(image) if transform else None
    as_mask = Painter.of_mask(label) if what == "mask" and target_transform else None
    boxes = corners_in(label) if what == "boxes" else None

    # Threads share the global generators, so one of them must not wind those back.
    generators = {} if is_thread(this_worker.info) else global_generators()
    before = get_states(generators)
    image = transform(image) if transform else image
    between = get_states(generators)
    label = target_transform(label) if target_transform else label
    after = get_states(generators)

    if _is_one_number(label):  # It has no place in the image.
        return image, label
    image_shape = shape_of(image) if transform else shape
    if image_shape is None:
        raise _refusal(what, f"the pixels of the {type(image).__name__} it gives cannot be seen")
    image_route = _Route(image_shape, transform, as_image)
    mask_route = _mask_route(target_transform, as_mask, label, shape, image_shape)
    _require_fitting_size(what, label, boxes, shape, image_shape, mask_route.shape)
    is_blank = as_mask is not None and as_mask.is_flat  # Such a mask is right wherever it lies.
    if not is_blank and (image_route.painter or mask_route.painter):
        history = _history_of(owner, transform, target_transform)
        history.mask_varies |= not same(between, after)
        trial = _Trial(
            shape=shape, image=image_route, mask=mask_route, history=history, result=label
        )
        problem = trial.problem(before, has_drawn=not same(before, after))
        if problem:
            raise _refusal(what, problem)
    return image, label


def _require_fitting_size(
    what: str,
    label: Any,
    boxes: NDArray[Any] | None,
    before: Shape,
    image_shape: Shape,
    label_shape: Shape,
) -> None:
    """`boxes` are the corners that the label had before its transform, unless it is a mask."""
    source = before[::-1]
    size = image_shape[::-1]
    if size != source and label_shape == before:
        if boxes is None or not are_stretched(boxes, label, source, size):
            change = f"the image's size goes from {source} to {size}"
            raise _refusal(what, f"{change}, and the label stays behind")
    elif boxes is not None and have_moved(boxes, label, source, size):
        raise _refusal(what, _MOVED_BOXES)


def apply_after(
    owner: Any, target_transform: Callable[[Any], Any], label: Any, source: Size, size: Size
) -> Any:
    """Call it on a label that has followed its image from one size to the other, and must stay."""
    if not isinstance(label, dict):
        return apply_apart(owner, None, None, target_transform, label)[1]
    boxes = corners_in(label)
    result = target_transform(label)
    if boxes is not None and have_moved(boxes, result, source, size):
        raise _refusal("boxes", _MOVED_BOXES)
    return result


def _is_one_number(value: Any) -> bool:
    return isinstance(value, Number) or getattr(value, "ndim", None) == 0


def _refusal(what: str, problem: str) -> TypeError:
    return TypeError(
        f"the {what} cannot follow this transform: {problem}. Use a Preprocess, torchvision's v2 "
        "transforms or albumentations, and move no pixel in the target_transform. Or make the "
        f"transform a function of (image, {what}), which is trusted to return both"
    )


def _mask_route(
    transform: Transform, painter: Painter | None, result: Any, given: Shape, likely: Shape
) -> _Route:
    shape = shape_of(result, likely) if painter else None
    # The mask may have become other values, such as a box for each object.
    if shape is None or min(shape) <= 4 < min(*given, *likely):
        return _Route(given)
    return _Route(shape, transform, painter)


def _history_of(owner: Any, transform: Transform, target_transform: Transform) -> _History:
    transforms = id(transform), id(target_transform)
    history = _histories.get(owner)
    if history is None or history.transforms != transforms:
        history = _histories[owner] = _History(transforms)
    return history


@dataclass(frozen=True)
class _Trial:
    shape: Shape  # This is the size of the inputs.
    image: _Route
    mask: _Route
    history: _History
    result: Any  # This is what the sample's own label has become.

    def problem(self, states: States, has_drawn: bool) -> str | None:
        """`states` are those that the global generators had before the sample's transforms."""
        history = self.history
        may_vary = has_drawn or history.image_varies or history.mask_varies
        is_new = self._shapes not in history.shapes
        if may_vary or is_new or history.samples % _TRIAL_EVERY == 0:
            try:
                with outside_any_sample(), Tally():
                    runs = 1 if history.samples else _FIRST_RUNS
                    has_passed = self._with_telling_ids(states)._passes(states, runs)
            except Exception as error:
                return f"it raised {error!r} for a test pattern, so its moves cannot be seen"
            if not has_passed:
                return "a test pattern lands in one place as the image, and in another as the label"
        history.samples += 1
        return None

    @property
    def _shapes(self) -> tuple[Shape, ...]:
        return self.shape, self.image.shape, self.mask.shape

    @property
    def _smallest(self) -> Shape:
        height, width = map(min, self.image.shape, self.mask.shape)
        return height, width

    def _with_telling_ids(self, states: States) -> "_Trial":
        """A target_transform may give two ids one value, as if it makes 255 the background."""
        painter = self.mask.painter
        if painter is None:
            return self
        known = self.history.levels
        if known is not None:
            return replace(self, mask=self.mask._replace(painter=painter._replace(levels=known)))
        cell = patterns.coarsest_cell(self.shape)
        cells = patterns.pattern(self.shape, (cell, cell), seed=0)
        for each in chain([painter], painter.with_other_ids()):
            route = self.mask._replace(painter=each)
            with IsolatedRNG(states):
                is_telling = not _is_flat(route.run(cells))
            if is_telling:
                self.history.levels = each.levels
                return replace(self, mask=route)
        return self

    def _passes(self, states: States, runs: int) -> bool:
        history = self.history
        draws = IsolatedRNG(states)
        seen = set[tuple[int, int]]()
        coarsest = patterns.coarsest_cell(self._smallest)
        cell = min(patterns.finest_cell(self._smallest) * history.coarseness, coarsest)
        with IsolatedRNG(states):
            sides = self._sides_for(cell)
        for _ in range(runs):
            start = draws.states
            with draws:
                results = self._run(sides, seed=0)
            if runs > 1:
                seen.add(results.digests())
                history.image_varies |= len({image for image, _ in seen}) > 1
                history.mask_varies |= len({mask for _, mask in seen}) > 1
            verdict = self._judge(results, cell)
            if verdict is Verdict.IN_PLACE:
                continue
            is_blurred = patterns.edge_share(results.image, self._smallest, cell) < _BLURRED
            if verdict is Verdict.UNCLEAR and is_blurred and cell < coarsest:
                history.coarseness *= 2
                return self._passes(start, _FIRST_RUNS)
            if not self._has_failed_by_chance(start, results, sides, cell):
                return False
        # A target_transform may have given the pattern's two ids one value, which shows nothing.
        if not _is_flat(results.mask) and len(history.shapes) < _MOST_SHAPES:
            history.shapes.add(self._shapes)
        return True

    def _has_failed_by_chance(
        self, states: States, failed: _Results, sides: Shape, cell: int
    ) -> bool:
        """Whether other patterns pass with the same draws."""
        for _ in range(_FIRST_RUNS):
            with IsolatedRNG(states):
                # With a generator of the code's own, each pattern would meet other draws.
                if self._run(sides, seed=0).digests() != failed.digests():
                    return False
        for seed in range(1, _OTHER_PATTERNS + 1):
            with IsolatedRNG(states):
                if self._judge(self._run(sides, seed), cell) is not Verdict.IN_PLACE:
                    return False
        return True

    def _sides_for(self, cell: int) -> Shape:
        """Return the size that a cell needs in the inputs, to have this one in the results."""
        if self._smallest == self.shape:
            return cell, cell
        stretched = cell * np.divide(self.shape, self._smallest)
        zoom = 1.0
        if self.mask.painter:  # A crop makes the result smaller, and leaves its cells as they are.
            mask = self.mask.run(patterns.pattern(self.shape, _whole(stretched), seed=0))
            zoom = min(patterns.edge_share(mask, self._smallest, cell) * 1.25, 1)
        return _whole(np.maximum(stretched * zoom, np.minimum(stretched, cell)))

    def _run(self, sides: Shape, seed: int) -> _Results:
        cells = patterns.pattern(self.shape, sides, seed)
        return _Results(self.image.run(cells), self.mask.run(cells), cells)

    def _judge(self, results: _Results, cell: int) -> Verdict:
        # Libraries place the pixels of a resized mask differently, by up to half a pixel.
        growth = np.divide(self._smallest, self.shape).max()
        slack = 0 if len(set(self._shapes)) == 1 else int(np.ceil(growth / 2))
        if self.mask.painter and _is_flat(results.mask) and not self._has_blank_result:
            return patterns.compare(results.image, results.unmoved, cell, slack)
        verdict = patterns.compare(results.image, results.mask, cell, slack)
        is_fixed = self.mask.painter and not self.history.mask_varies
        if verdict is not Verdict.IN_PLACE and is_fixed and self.mask.shape == self.shape:
            # Every mask may become something else in the same way, such as its outlines.
            if patterns.moves_a_block(self.mask.run, self.shape):
                return verdict
            return patterns.compare(results.image, results.unmoved, cell, slack)
        return verdict

    @property
    def _has_blank_result(self) -> bool:
        plane = plane_of(self.result, self.mask.shape)
        return plane is None or _is_flat(plane)


def _whole(sides: NDArray[Any]) -> Shape:
    height, width = sides.round().clip(min=1).astype(int).tolist()
    return height, width


def _is_flat(plane: Plane) -> bool:
    return bool(plane.min() == plane.max())
