"""Mistakes that would otherwise give wrong batches without a word."""

from typing import Any

from dataloader.core.errors import DataLoaderError, escaped
from dataloader.core.references import attributes
from dataloader.core.wrappers import datasets_in, innermost, is_stock_wrapper


def refuse_idle_transforms(dataset: Any) -> None:
    """Only the stock wrappers are entered, since the user's own code may read such an attribute."""
    for wrapper in filter(is_stock_wrapper, datasets_in(dataset, is_stock_wrapper)):
        for name, value in attributes(wrapper).items():
            if "transform" in name or callable(value):
                _require_no_effect(wrapper, name, value, innermost(wrapper, is_stock_wrapper))


def _require_no_effect(wrapper: Any, name: str, value: Any, inner: list[Any]) -> None:
    is_stock_field = name in ("dataset", "datasets", "indices") or hasattr(type(wrapper), name)
    if is_stock_field or not (value is None or callable(value)):
        return
    is_meant_for_them = "transform" in name or any(name in attributes(each) for each in inner)
    # Programs copy a dataset's attributes to its subsets, for other code to find them there.
    if is_meant_for_them and any(getattr(each, name, None) != value for each in inner):
        kind = type(wrapper).__name__
        raise DataLoaderError(
            f"{escaped(name)} was assigned to a {kind}, where it does nothing: the samples still "
            f"come from the dataset inside, with its own {escaped(name)}. Make a dataset for each "
            "transform, and take the subsets of those with the same indices"
        )
