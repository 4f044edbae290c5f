"""The transforms that a worker fuses unasked.

Such an object stays where it is, since it may go by several names. Its class gets a stand-in for
`__call__` instead, which serves only the objects that are listed here.
"""

from typing import Any
from weakref import WeakKeyDictionary

from dataloader.core.compiling import is_under_compile
from dataloader.core.steps import calls_a_step
from dataloader.fusion.fuser import Fuser
from dataloader.fusion.translator import Translator

_fusers: "WeakKeyDictionary[Any, Fuser]" = WeakKeyDictionary()


def adopt(transform: Any, translator: Translator) -> None:
    if transform not in _fusers:
        _fusers[transform] = Fuser(translator)


def disown_all() -> None:
    _fusers.clear()


def is_adopted(kind: type, transform: Any, /, *inputs: Any, **named: Any) -> bool:
    if is_under_compile():  # The compiler's own arithmetic and random numbers apply.
        return False
    return not named and type(transform) is kind and transform in _fusers


@calls_a_step
def call_fused(transform: Any, *inputs: Any) -> Any:
    fuser = _fusers.get(transform)
    if fuser is None:  # A thread of the dataset's has called it just as the worker began to rest.
        return transform(*inputs)
    return fuser.call(transform, inputs)
