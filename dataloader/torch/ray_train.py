"""Keeping this library's loader through Ray Train's `prepare_data_loader`.

To add its sampler, that function makes a new loader from some of the old one's attributes, with the
class that its module calls `DataLoader`. It has no hook, and `seed` and `on_error` would be lost
without a word. So that name gets a stand-in, which makes ours if the old loader was ours.
"""

import sys
from typing import Any

from dataloader.core.imports import optional
from dataloader.core.options import chosen_extras

# Ray Train has two generations, of which a variable chooses one.
_MODULES = ("ray.train.torch.train_loop_utils", "ray.train.v2.torch.train_loop_utils")


class _Rebuilder:
    """It takes the class's place, and passes on any call that rebuilds no loader of ours."""

    def __init__(self, theirs: type, ours: type) -> None:
        self._theirs = theirs
        self._ours = ours

    def __call__(self, *args: Any, **arguments: Any) -> Any:
        callers = sys._getframe(1).f_locals.values()
        loaders: list[Any] = [each for each in callers if isinstance(each, self._ours)]
        old = next((each for each in loaders if each.dataset is arguments.get("dataset")), None)
        if old is None:
            return self._theirs(*args, **arguments)
        extras = chosen_extras(old)
        if "seed" in extras:  # Ray's `enable_reproducibility` adds a generator.
            arguments.pop("generator", None)
        return self._ours(*args, **arguments, **extras)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._theirs)


def keep_options(ours: type) -> None:
    """Call this for each new loader. It does nothing unless the program uses Ray Train."""
    # A worker may unpickle a loader before it has imported this part of Ray Train.
    if "ray.train" not in sys.modules or optional("ray.train.torch") is None:
        return
    for module in filter(None, map(sys.modules.get, _MODULES)):
        theirs = vars(module).get("DataLoader")
        if isinstance(theirs, type):
            vars(module)["DataLoader"] = _Rebuilder(theirs, ours)
