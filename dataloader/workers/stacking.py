"""Offering a user's `collate_fn` the batch's shared memory, for as long as it makes use of that."""

import sys
from collections.abc import Callable
from typing import Any

from dataloader.core.batch_loader import Allocate
from dataloader.core.stand_ins import is_stand_in
from dataloader.fusion.patience import Patience
from dataloader.fusion.stacking import offer
from dataloader.workers.stand_ins import STACK_FOR_SENDING

# After this many batches in a row without a large stack, it rests for `_REST` times as many.
_FRUITLESS_BATCHES = 2
_REST = 128


class Stacking:
    def __init__(self) -> None:
        # If so, the function holds the original, and may use `is`.
        self._may_tell: bool | None = None
        self._patience = Patience(_FRUITLESS_BATCHES, _REST)

    def call(self, collate_fn: Callable[[Any], Any], samples: Any, allocate: Allocate) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and self._may_tell is None:
            self._may_tell = STACK_FOR_SENDING.is_held_by(collate_fn)
        if torch is None or self._may_tell or self._patience.is_resting:
            self._patience.rest()
            return collate_fn(samples)
        offer.allocate = allocate
        offer.is_taken = False
        try:
            with STACK_FOR_SENDING:
                # TorchScript knows its operators by their identity.
                if is_stand_in(torch.stack):
                    torch.jit._builtins._register_builtin(torch.stack, "aten::stack")
                batch = collate_fn(samples)
        finally:
            offer.allocate = None
        if offer.is_taken:
            self._patience.gain()
        else:
            self._patience.lose()
        return batch
