"""Running torchvision's and timm's code on private generators, for a trial.

That code draws from the modules `random` and `numpy.random`. Seeding those for a while would change
what any other thread draws, and two trials at once would leave them seeded. So a trial runs copies
of the functions, whose globals hold generators of its own under those names.
"""

import copy
import random
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from dataloader.core.stand_ins import original_of
from dataloader.translators.torchvision.draws import DirectDraws

_MODULES = ("timm.data.", "torchvision.transforms.transforms")


class _Numpy:
    def __init__(self, generator: np.random.RandomState) -> None:
        self.random = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


class SandboxDraws(DirectDraws):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.random = random.Random(seed)
        self.numpy = np.random.RandomState(seed)
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._classes: dict[type, type] = {}

    def bind(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind is tuple:
            return kind(map(self.bind, value))
        if kind is partial:
            return partial(self.bind(value.func), *value.args, **value.keywords)
        if kind is staticmethod or kind is classmethod:
            return kind(self.bind(value.__func__))
        if kind is FunctionType:
            return self._function(original_of(value))
        if not _is_sandboxed(kind.__module__) or not callable(value):
            return value
        twin = copy.copy(value)
        vars(twin).update({name: self.bind(part) for name, part in vars(value).items()})
        twin.__class__ = self._class(kind)
        return twin

    def _class(self, kind: type) -> type:
        if kind not in self._classes:
            methods = {
                name: self.bind(member)
                for base in kind.__mro__[::-1]
                if _is_sandboxed(base.__module__)
                for name, member in vars(base).items()
                if type(member) in (FunctionType, staticmethod, classmethod)
            }
            self._classes[kind] = type(kind.__name__, (kind,), methods)
        return self._classes[kind]

    def _function(self, function: Any) -> Any:
        if not _is_sandboxed(function.__globals__.get("__name__")):
            return function
        namespace = self._namespace(function.__globals__)
        twin = FunctionType(
            function.__code__, namespace, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _namespace(self, original: dict[str, Any]) -> dict[str, Any]:
        if id(original) not in self._namespaces:
            own = self._namespaces[id(original)] = dict(original)
            private = {
                id(random): self.random,
                id(np): _Numpy(self.numpy),
                id(np.random): self.numpy,
            }
            for name, value in list(own.items()):
                is_function = type(value) is FunctionType
                own[name] = self._function(value) if is_function else private.get(id(value), value)
        return self._namespaces[id(original)]


def _is_sandboxed(module: object) -> bool:
    return str(module).startswith(_MODULES)
