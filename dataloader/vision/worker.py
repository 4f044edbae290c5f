"""What a worker process does to its own copy of the user's code: lazy images and fused steps."""

import functools
from collections.abc import Iterator
from itertools import chain
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from dataloader.core.bytecode import compares_type_with
from dataloader.core.dataset import Unsupported
from dataloader.core.references import Reference, attributes, is_users_function, walk
from dataloader.core.spec import WorkerSpec
from dataloader.sampling.wrappers import evenly, is_stock_wrapper, parts_of
from dataloader.vision.disguise import ORIGINAL_CLASS, Disguised, disguise, original_type, set_class
from dataloader.vision.fusion import Fuser, find_translator
from dataloader.vision.lazy import plugin

_SEARCHED_DATASETS = 8  # Of the others in a long concatenation, only the attributes are looked at.
_IMAGE_CLASSES = frozenset({"Image", "JpegImageFile", "PngImageFile"})

_fusers: "WeakKeyDictionary[Any, Fuser]" = WeakKeyDictionary()


def fuse_in_worker(spec: WorkerSpec) -> Unsupported | None:
    """Call this again to find new transforms. It says why images cannot be lazy, if so."""
    if not spec.fuse:  # The worker is resting, or was forked from another worker.
        plugin.unplug()
        while _fusers:
            set_class(transform := _fusers.popitem()[0], original_type(transform))
        return None
    functions, transforms, covered = [], {}, set[int]()
    for value in _reachable(spec):
        if type(value) is FunctionType:
            functions += [value] if is_users_function(value) else []
        elif id(value) not in transforms and (translator := find_translator(value)) is not None:
            transforms[id(value)] = value
            covered.update(map(id, translator.covered_by(value)))

    @functools.cache
    def find_type_test(*names: str) -> str | None:
        tests = (f for f in functions if compares_type_with(f.__code__, frozenset(names)))
        return next((each.__qualname__ for each in tests), None)

    for value in transforms.values():
        # A nested `Compose` is often called on its own too.
        is_wanted = (name := type(value).__name__) == "Compose" or id(value) not in covered
        if is_wanted and type(value) is original_type(value) and not find_type_test(name):
            # The object itself changes, since it may go by several names.
            _fusers[value] = Fuser()
            set_class(value, _fusing_class(original_type(value)))
    if (tester := find_type_test(*_IMAGE_CLASSES)) is not None:
        plugin.unplug()
        return Unsupported(f"{tester} tests the exact type of an image")
    plugin.plug_in()
    return None


def _reachable(spec: WorkerSpec) -> Iterator[Any]:
    datasets, waiting = {}, [spec.dataset]
    while waiting:
        if id(each := waiting.pop()) not in datasets:
            datasets[id(each)] = each
            waiting += parts_of(each)
    own = [each for each in datasets.values() if not is_stock_wrapper(each)]
    for root in (*evenly(own, _SEARCHED_DATASETS), spec.collate_fn):
        yield from (each.value for each in walk(Reference("", root), lambda _: True))
    if len(own) > _SEARCHED_DATASETS:
        yield from filter(callable, chain.from_iterable(attributes(each).values() for each in own))


@functools.cache
def _fusing_class(original: Any) -> type:
    # Paddle's `Compose` has a metaclass of its own.
    both = type("Disguised", (Disguised, type(original)), {})

    class Fusing(original, metaclass=both):  # type: ignore[misc, metaclass]
        __class__ = ORIGINAL_CLASS

        @functools.wraps(original.__call__)
        def __call__(self, *inputs: Any, **named: Any) -> Any:
            if named or (fuser := _fusers.get(self)) is None:
                return original.__call__(self, *inputs, **named)
            return fuser.call(self, inputs)

        def __reduce_ex__(self, protocol: Any) -> Any:
            make, _, *state = original.__reduce_ex__(self, 2)
            return make, (original,), *state

    disguise(Fusing, original)
    return Fusing
