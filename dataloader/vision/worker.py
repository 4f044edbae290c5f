"""What a worker process does to its own copy of the user's code: lazy images and fused steps."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from dataloader.core.compiling import is_under_compile
from dataloader.core.references import Reference, attributes, walk
from dataloader.core.spec import WorkerSpec
from dataloader.sampling.wrappers import evenly, is_stock_wrapper, parts_of
from dataloader.vision.fusion import Fuser, find_translator
from dataloader.vision.lazy import plugin
from dataloader.vision.stand_ins import stand_in

_SEARCHED_DATASETS = 8  # Of the others in a long concatenation, only the attributes are looked at.

_fusers: "WeakKeyDictionary[Any, Fuser]" = WeakKeyDictionary()


def fuse_in_worker(spec: WorkerSpec) -> None:
    """Call this again to find new transforms."""
    if not spec.fuse:  # The worker is resting, or was forked from another worker.
        plugin.unplug()
        _fusers.clear()
        return
    transforms, covered = {}, set[int]()
    for value in _reachable(spec):
        if id(value) not in transforms and (translator := find_translator(value)) is not None:
            transforms[id(value)] = value
            covered.update(map(id, translator.covered_by(value)))
    for value in transforms.values():
        # A nested `Compose` is often called on its own too.
        is_wanted = type(value).__name__ == "Compose" or id(value) not in covered
        if is_wanted and value not in _fusers:
            # The object stays where it is, since it may go by several names.
            _fusers[value] = Fuser()
            stand_in(type(value), "__call__", partial(_fusing_call, type(value)))
    plugin.plug_in()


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


def _fusing_call(kind: type, original: Callable[..., Any]) -> Callable[..., Any]:
    def __call__(self: Any, *inputs: Any, **named: Any) -> Any:
        if is_under_compile():  # The compiler's own arithmetic and random numbers apply.
            return original(self, *inputs, **named)
        if named or type(self) is not kind or (fuser := _fusers.get(self)) is None:
            return original(self, *inputs, **named)
        return fuser.call(self, inputs)

    return __call__
