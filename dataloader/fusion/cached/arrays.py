"""The cache behind a decoder that turns a whole file into an array or a tensor."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dataloader.core.tally import image_counts
from dataloader.fusion.cached.access import TINY_PIXELS, CacheAccess, key_of_part, make_key
from dataloader.fusion.cached.notes import read_note
from dataloader.storage.cache.origins import Origin
from dataloader.storage.cache.store import Grid

_TINY_BYTES = 3 * TINY_PIXELS
_PLAIN_SIGNATURES = (b"BM", b"P5", b"P6", b"II", b"MM")  # These files may hold bare pixels.


class Memory(NamedTuple):
    """A decoder's result, and its bytes."""

    result: Any
    bytes: memoryview


class ArrayKind(NamedTuple):
    """How to take one library's results apart, and to put them together again."""

    # This gives a note and the result's memory, or None for a result that is not to be kept.
    describe: Callable[[Any], tuple[Any, memoryview] | None]
    allocate: Callable[[Any], Memory]  # This makes a result that has the note, and no pixels yet.


def decode_once(
    access: CacheAccess, kind: ArrayKind, decoder: str, origin: Origin, decode: Callable[[], Any]
) -> Any:
    """Return what `decode` would. `decoder` names it, its version and its arguments."""
    store = access.store
    patience = access.patience[decoder]
    if store is None or access.was_just_encoded(origin):
        return decode()
    counts = image_counts()
    counts.looked_up += 1
    if patience.is_resting:
        patience.rest()
        return decode()
    key = make_key(decoder, origin)
    pixels_key = key_of_part(key, "pixels")
    (noted, _), (stored, _) = store.find([key, pixels_key])
    note = read_note(noted)
    if note is not None and stored is not None:
        memory = kind.allocate(note)
        if stored.read_into(memory.bytes):
            counts.hits += 1
            patience.gain()
            return memory.result
    result = decode()
    described = kind.describe(result)
    if described is None:
        return result
    new_note, pixels = described
    grid = Grid.of_bytes(pixels, pixels.nbytes)
    if not access.has_room(grid.size, grid.depth):
        return result
    if _is_cheap(origin, pixels.nbytes):
        patience.lose()
    elif origin.is_unchanged():
        patience.gain()
        if note is not None or access.trusts(origin):
            access.add(pixels_key, grid, replace=stored is not None)
        if note is None:
            access.add_note(key, new_note, replace=noted is not None)
    return result


def _is_cheap(origin: Origin, decoded_bytes: int) -> bool:
    if decoded_bytes <= _TINY_BYTES:
        return True
    return origin.length >= decoded_bytes and origin.start(2) in _PLAIN_SIGNATURES
