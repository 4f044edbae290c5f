"""The variables that a function uses. Its bytecode lists them all, so this is no guess."""

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

# From this version on, the lowest bit of the argument is a flag.
_GLOBAL_SHIFT = int(sys.version_info >= (3, 11))


class Names(NamedTuple):
    """Both are in the order of their first use, which renaming does not change."""

    globals: tuple[str, ...]
    every: tuple[str, ...]  # These include the attributes, as in `config.SIZE`.


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    globals = list(_globals_loaded(code))
    every = list(code.co_names)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner = names_in(constant)
            globals += inner.globals
            every += inner.every
    return Names(tuple(dict.fromkeys(globals)), tuple(dict.fromkeys(every)))


def _globals_loaded(code: CodeType) -> Iterator[str]:
    """`dis.get_instructions` would take many times as long."""
    data = code.co_code
    high = 0
    for operation, low in zip(data[::2], data[1::2], strict=True):
        if operation == dis.opmap["LOAD_GLOBAL"]:
            yield code.co_names[(high | low) >> _GLOBAL_SHIFT]
        high = (high | low) << 8 if operation == dis.EXTENDED_ARG else 0


@functools.lru_cache(1024)
def shares_variables(code: CodeType) -> bool:
    """Whether another thread could assign a variable of this code.

    If so, its frame's locals must not be read: Python before 3.13 then writes them back.
    """
    return bool(set(code.co_freevars) - {"__class__"}) or _assigns_nonlocal(code)


def _assigns_nonlocal(code: CodeType) -> bool:
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return not stored.isdisjoint(code.co_freevars) or any(map(_assigns_nonlocal, inner))
