"""The names that a function or a class's methods use, read from their bytecode."""

import dis
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

# From these versions on, the lowest bit of the argument is a flag.
_GLOBAL_SHIFT = int(sys.version_info >= (3, 11))
_ATTRIBUTE_SHIFT = int(sys.version_info >= (3, 12))


class Names(NamedTuple):
    used: frozenset[str] = frozenset()  # These are attributes, globals and constant strings.
    assigned: frozenset[str] = frozenset()  # These are the attributes among them that it sets.
    globals: tuple[str, ...] = ()

    def join(self, other: "Names") -> "Names":
        return Names(self.used | other.used, self.assigned | other.assigned)


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    used, assigned, globals = set(code.co_names), set(), []
    steps = list(_instructions(code))
    for at, (operation, argument) in enumerate(steps):
        if operation == "LOAD_GLOBAL":
            globals.append(code.co_names[argument >> _GLOBAL_SHIFT])
        elif operation == "STORE_ATTR":
            assigned.add(code.co_names[argument])
        elif operation == "STORE_SUBSCR":  # This finds `self.images[i] = image`.
            (holder, name), (key, _) = steps[at - 2], steps[at - 1]
            if holder == "LOAD_ATTR" and key in ("LOAD_FAST", "LOAD_FAST_BORROW"):
                assigned.add(code.co_names[name >> _ATTRIBUTE_SHIFT])
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner = names_in(constant)
            used, assigned = used | inner.used, assigned | inner.assigned
            globals += inner.globals
        elif type(constant) is str and len(constant) < 64:
            used.add(constant)
    return Names(frozenset(used), frozenset(assigned), tuple(dict.fromkeys(globals)))


def compares_type_with(code: CodeType, classes: frozenset[str]) -> bool:
    """Find the likes of `type(x) is Image.Image`."""
    if "type" not in (names := names_in(code)).globals or names.used.isdisjoint(classes):
        return False
    # Each instruction becomes a letter: `type`, one of the classes, `is`, another test, or other.
    letters = "".join(_letter(step, classes) for step in dis.get_instructions(code))
    inner = (each for each in code.co_consts if type(each) is CodeType)
    found = re.search(r"T[^=|]{1,8}C=|CT[^=|]{1,8}=", letters)
    return bool(found) or any(compares_type_with(each, classes) for each in inner)


def _letter(step: dis.Instruction, classes: frozenset[str]) -> str:
    if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
        return "T" if step.argval == "type" else "C" if step.argval in classes else "."
    return {"IS_OP": "=", "COMPARE_OP": "|", "CONTAINS_OP": "|"}.get(step.opname, ".")


def _instructions(code: CodeType) -> Iterator[tuple[str, int]]:
    """`dis.get_instructions` would take many times as long."""
    data, high = code.co_code, 0
    for operation, low in zip(data[::2], data[1::2], strict=True):
        if operation == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif (name := dis.opname[operation]) != "CACHE":
            yield name, high | low
            high = 0


def methods_reached(kind: type, first: Iterable[str]) -> list[FunctionType]:
    """Find the methods and properties of these names, and those that they lead to."""
    # Names such as `type` and `to` would lead through all of torch's base class.
    members = [vars(base) for base in kind.__mro__ if base.__module__ != "torch.nn.modules.module"]
    waiting = set(first)
    seen, found = set(waiting), []
    while waiting:
        name = waiting.pop()
        for function in (_function_of(each[name]) for each in members if name in each):
            while function is not None and function not in found:
                found.append(function)
                new = names_in(function.__code__).used - seen - {"__init__"}
                waiting, seen = waiting | new, seen | new
                function = _function_of(vars(function).get("__wrapped__"))
    return found


def _function_of(member: Any) -> FunctionType | None:
    kind = type(member)
    if kind is staticmethod or kind is classmethod:
        member = member.__func__
    elif kind is property:
        member = member.fget
    elif kind is functools.cached_property:
        member = member.func
    return member if type(member) is FunctionType else None
