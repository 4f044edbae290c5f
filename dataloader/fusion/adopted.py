"""The transforms that a worker fuses unasked.

Such an object stays where it is, since it may go by several names. Its class gets a stand-in for
`__call__` instead, which serves only the objects that the switch lists.
"""

from typing import Any

from dataloader.core.steps import calls_a_step
from dataloader.core.switch import is_fusing, switch


def is_adopted(kind: type, transform: Any, /, *inputs: Any, **named: Any) -> bool:
    if not is_fusing():
        return False
    return not named and type(transform) is kind and transform in (switch.fusers or ())


@calls_a_step
def call_fused(transform: Any, *inputs: Any) -> Any:
    fuser = (switch.fusers or {}).get(transform)
    if fuser is None:  # A thread of the dataset's has called it just as the worker began to rest.
        return transform(*inputs)
    return fuser.call(transform, inputs)
