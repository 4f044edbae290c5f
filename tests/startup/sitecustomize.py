"""Every interpreter that a test starts runs this first.

A framework makes a million objects that live for ever. The garbage collector's passes over them,
during the import and again at exit, take 40% of a short script's time. So they are hidden from it.
Whatever the script makes after its imports is collected as usual.
"""

import gc
import sys
from functools import partial
from importlib.machinery import PathFinder

FRAMEWORKS = {
    "accelerate",
    "datasets",
    "lightning",
    "paddle",
    "timm",
    "torch",
    "torch._dynamo",
    "torchvision",
    "transformers",
    "transformers.trainer",
}


class FrameworkFinder:
    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name in FRAMEWORKS else None
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = partial(run_hidden, spec.loader.exec_module)
        return spec


def run_hidden(exec_module, module):
    if not gc.isenabled():  # Another framework is importing this one.
        exec_module(module)
        return
    gc.disable()
    try:
        exec_module(module)
    finally:
        gc.freeze()
        gc.enable()


sys.meta_path.insert(sys.meta_path.index(PathFinder), FrameworkFinder())
