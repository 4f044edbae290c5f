"""Collating and pickling recurse, so a label may be only so deep."""

import json
from typing import Any

from dataloader.core.messages import Option, option_error

DEEPEST = 100


def load_json(text: str | bytes) -> Any:
    try:
        return require_shallow(json.loads(text))
    except RecursionError:
        raise _too_deep() from None


def require_shallow(label: Any) -> Any:
    level = [label]
    for _ in range(DEEPEST + 1):
        containers = [each for each in level if isinstance(each, list | dict)]
        if not containers:
            return label
        level = []
        for each in containers:
            level += each.values() if isinstance(each, dict) else each
    raise _too_deep()


def _too_deep() -> ValueError:
    return option_error(
        f"the label is nested more than {DEEPEST} deep. Flatten it, or choose another with ",
        Option("label"),
    )
