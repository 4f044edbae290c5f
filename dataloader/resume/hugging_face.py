"""Where Hugging Face's iterable datasets differ from others. This imports none of that library."""

from typing import Any


def forget_loaded_state(dataset: Any) -> None:
    """Without this, such a dataset would start every later epoch at the place that was loaded."""
    if getattr(dataset, "_starting_state_dict", None):
        dataset._starting_state_dict = None
