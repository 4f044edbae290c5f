"""Putting a function of ours in the place of another library's.

`workers/stand_ins.py` has the table of them. Objects keep their classes, so no test of a type can
tell, and the stand-in keeps the original's name, so it pickles and shows its signature as that did.
In the user's own process this is done only for a loader with a cache, or under `dataloader run`.
"""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from dataloader.core.references import references_of
from dataloader.core.switch import is_fusing
from dataloader.core.unsupported import Unsupported

_ORIGINAL = "_stands_in_for"
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _no_trial() -> None:
    return None


@dataclass(frozen=True)
class StandIn:
    """`serves` and `ours` take the original's arguments. Any other call goes to the original."""

    owner: Any  # This is a class, or the name of a module. No module is imported for a stand-in.
    name: str
    serves: Callable[..., bool]
    ours: Callable[..., Any]
    trial: Callable[[], Unsupported | None] = _no_trial
    wraps: bool = False  # If so, `ours` gets the original before the arguments.

    def install(self) -> None:
        owner = sys.modules.get(self.owner) if isinstance(self.owner, str) else self.owner
        if not hasattr(owner, self.name) or is_stand_in(vars(owner).get(self.name)):
            return
        if self.trial() is None:
            original = original_of(getattr(owner, self.name))
            ours = functools.partial(self.ours, original) if self.wraps else self.ours
            stand_in = _choosing(original, self.serves, ours)
            if isinstance(self.owner, str) and type(original) is BuiltinFunctionType:
                stand_in = _LikeBuiltin(stand_in, f"{self.owner}:{self.name}")
            setattr(owner, self.name, stand_in)


@dataclass(frozen=True)
class InnerStandIn:
    """A module's function keeps its identity, and gets a body that may call ours.

    So it is reached by all who hold it, such as a registry or a `from module import name`. `ours`
    takes the original and then its arguments, under their names and by position. It returns None to
    decline. A release whose function has other arguments is left alone.
    """

    module: str
    name: str
    ours: Callable[..., Any]

    def install(self) -> None:
        names = _names_in(self.module)
        function: Any = names.get(self.name)
        if not self._suits(function, names) or is_stand_in(function):
            return
        original = FunctionType(function.__code__, names, self.name, function.__defaults__)
        functools.update_wrapper(original, function)
        del vars(original)["__wrapped__"]
        hook = f"_dataloader_{self.name}"
        names[hook] = _declining(original, self.ours)
        # TorchScript and `inspect` follow this to the original's source.
        vars(function).update({"__wrapped__": original, _ORIGINAL: original})
        function.__code__ = _calling(hook, function.__code__)

    def _suits(self, function: Any, names: dict[str, Any]) -> bool:
        if type(function) is not FunctionType or function.__globals__ is not names:
            return False
        code = function.__code__
        is_plain = not (code.co_freevars or code.co_kwonlyargcount or code.co_flags & _STARRED)
        return is_plain and _parameters(code) == _parameters(self.ours.__code__)[1:]


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount]


def _calling(hook: str, model: CodeType) -> CodeType:
    """Make the code of a function like the model, which only passes its arguments on."""
    arguments = ", ".join(_parameters(model))
    source = f"def {model.co_name}({arguments}): return {hook}({arguments})"
    constants = compile(source, model.co_filename, "exec").co_consts
    code = next(each for each in constants if isinstance(each, CodeType))
    return code.replace(co_firstlineno=model.co_firstlineno)


def _declining(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        result = ours(original, *args) if is_fusing() else None
        return original(*args) if result is None else result

    return call


class _LikeBuiltin:
    """Unlike a function, it becomes no method in a class. It also equals its original."""

    def __init__(self, stand_in: Callable[..., Any], home: str) -> None:
        functools.update_wrapper(self, original_of(stand_in))
        setattr(self, _ORIGINAL, original_of(stand_in))
        self._call = stand_in
        self._home = home

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return original_of(self) is original_of(other)

    def __hash__(self) -> int:
        return hash(original_of(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self._home,)


class WhileNeeded:
    """Stand-ins for functions of modules, which are in place only while some thread is in a block.

    A program may hold such a function, and can pickle it only while its module does too. It could
    also tell the two apart with `is`, so code that holds an original should run without a block.
    """

    def __init__(self, rows: Iterable[StandIn]) -> None:
        self._rows = list(rows)
        self._made: dict[tuple[str, str], Any] = {}  # Making them for each batch would show.
        self._start_over()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_over)

    def _start_over(self) -> None:
        self._lock = threading.RLock()
        self._blocks = 0
        self.remove()

    def __enter__(self) -> None:
        with self._lock:
            self._blocks += 1
            for row in self._rows:
                self._install(row)

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._blocks = max(self._blocks - 1, 0)
            if not self._blocks:
                self.remove()

    def _install(self, row: StandIn) -> None:
        names = _names_in(row.owner)
        found = names.get(row.name)
        # Anything else has been put there by the program, as a test does with a mock.
        if type(found) not in (FunctionType, BuiltinFunctionType):
            return
        made = self._made.get((row.owner, row.name))
        if made is not None and original_of(made) is found:
            names[row.name] = made
        else:
            row.install()
            self._made[row.owner, row.name] = names[row.name]

    def is_held_by(self, *owners: Any) -> bool:
        """Whether any of these objects refers to one of the originals."""
        functions = (_names_in(row.owner).get(row.name) for row in self._rows)
        originals = {id(original_of(each)) for each in functions if each is not None}
        references = (each for owner in owners for each in references_of(owner))
        return bool(originals) and any(id(each.value) in originals for each in references)

    def remove(self) -> None:
        """Put the originals back, until the next block begins."""
        for row in self._rows:
            names = _names_in(row.owner)
            if is_stand_in(names.get(row.name)):
                names[row.name] = original_of(names[row.name])


def _names_in(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _choosing(
    original: Callable[..., Any], serves: Callable[..., bool], ours: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if serves(*args, **kwargs):
            return ours(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(stand_in, _ORIGINAL, original)
    return stand_in


def is_stand_in(function: Any) -> bool:
    return _ORIGINAL in getattr(function, "__dict__", ())


def original_of(method: Any) -> Any:
    original = getattr(method, "__dict__", {}).get(_ORIGINAL)
    # Another library's wrapper of a stand-in has copied its attributes.
    return original if original is not None and method.__wrapped__ is original else method


def find_patched(kind: type, methods: Iterable[str], package: str | tuple[str, ...]) -> str | None:
    """Name a method that code from outside the package has replaced. A stand-in would bypass it."""
    for name in methods:
        method = original_of(getattr(kind, name, None))
        home = getattr(method, "__globals__", {}).get("__name__", "")
        if hasattr(kind, name) and not home.startswith(package):
            return name
    return None
