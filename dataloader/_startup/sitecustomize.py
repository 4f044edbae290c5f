"""Each Python under `dataloader run` imports this as it starts, and is patched once it has torch.

Nothing else is imported before then: scripts first set variables that torch and NumPy read.
"""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_NAME = "dataloader"
_PACKAGE = os.path.join(os.path.dirname(_HERE), "__init__.py")


class _Watcher:
    """Lets the other finders find torch or this library, and patches when either is imported.

    The library cannot wait for its own import of torch, since it is then only half there.
    """

    def __init__(self) -> None:
        self._is_waiting = True
        self._searching: set[str] = set()
        self._library: ModuleType | None = None  # This is set if the program has not imported it.

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in ("torch", _NAME) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching.discard(name)
        if name == _NAME and self._library is not None and (spec is None or _is_ours(spec)):
            spec = spec_from_file_location(_NAME, _PACKAGE)
            spec.loader = _Loaded(self._library)
        elif self._is_waiting and spec and spec.loader and (name == "torch" or _is_ours(spec)):
            spec.loader = _Then(spec.loader, self._patch)
        return spec  # type: ignore[no-any-return]

    def _patch(self) -> None:
        if not self._is_waiting:
            return
        self._is_waiting = False
        try:
            if _is_ours(getattr(sys.modules.get(_NAME), "__spec__", None)):
                _take_over()
            else:
                self._library = _take_over_unseen()
        except ImportError as error:  # This may be the Python of another environment.
            print(f"dataloader: {sys.executable} keeps torch's loader: {error}", file=sys.stderr)


class _Then:
    """A module's loader, which makes a call once the module has run."""

    def __init__(self, loader: Any, call: Callable[[], None]) -> None:
        self._loader = loader
        self._call = call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._call()


class _Loaded:
    """The loader of a module that has run already."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._spec = module.__spec__

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec


def _is_ours(spec: ModuleSpec | None) -> bool:
    return bool(spec and os.path.realpath(spec.origin or "") == os.path.realpath(_PACKAGE))


def _take_over() -> None:
    import_module("dataloader.torch.takeover").take_over()


def _take_over_unseen() -> ModuleType:
    """Many projects have a `dataloader` of their own, so the library only borrows that name.

    Once it is imported, it needs no more than its submodules.
    """
    theirs = {k: sys.modules.pop(k) for k in list(sys.modules) if k.partition(".")[0] == _NAME}
    spec: Any = spec_from_file_location(_NAME, _PACKAGE)
    library = sys.modules[_NAME] = module_from_spec(spec)
    try:
        spec.loader.exec_module(library)
        _take_over()
    finally:
        del sys.modules[_NAME]
        sys.modules.update(theirs)
    return library


def _run_hidden_namesake() -> None:
    """Python imports one `sitecustomize`, so this one has to call any that it hides."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__) is not None:
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Watcher())
    _run_hidden_namesake()
