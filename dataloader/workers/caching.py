"""Putting the loader's cache behind the decoders, for one thread and while it loads a batch."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dataloader.core.tally import image_counts
from dataloader.fusion.cached.access import CacheAccess, caching_with
from dataloader.fusion.lazy.files import pillow_differs
from dataloader.fusion.lazy.grafting import graft
from dataloader.workers import stand_ins


@contextmanager
def caching(access: CacheAccess, is_first_pass: bool, runs_users_code: bool) -> Iterator[None]:
    access.begin_batch(is_first_pass)
    with ExitStack() as stack:
        stack.callback(access.end_batch)
        if runs_users_code:
            _stand_in()
        stack.enter_context(caching_with(access))
        yield
        size = access.store_the_rest()
    counts = image_counts()
    counts.cache_bytes = max(counts.cache_bytes, size)


def _stand_in() -> None:
    """A library may be imported at any time, so this is done for each batch."""
    refusal = pillow_differs()
    if refusal is None:
        _stand_in_for_pillow()
    else:
        image_counts().note(f"Pillow's images are not cached: {refusal.reason}")
    stand_ins.install_for_operators()


@functools.cache
def _stand_in_for_pillow() -> None:
    for row in stand_ins.FOR_LAZY_IMAGES:
        row.install()
    if graft():
        for row in stand_ins.FOR_CACHE:
            row.install()
