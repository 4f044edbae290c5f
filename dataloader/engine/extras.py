"""The options that go beyond the frameworks' own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dataloader.core.options import check_choice, check_count


class Extras(NamedTuple):
    """Each is an attribute of the loader, because Lightning rebuilds loaders from those.

    A subclass of the user's may have an attribute such as `device` for its own purposes. So there
    an option is written and read only if it was passed.
    """

    batch_transform: Callable[[Any], Any] | None = None
    device: Any = None
    on_error: str = "raise"
    max_errors: int | None = 100
    seed: int | None = None

    def attach(self, loader: Any) -> None:
        defaults = self._field_defaults
        given = {k: v for k, v in self._asdict().items() if not _is_default(v, defaults[k])}
        vars(loader).update(given, _loader_extras=tuple(given))

    @classmethod
    def of(cls, loader: Any) -> "Extras":
        state, stock = vars(loader), type(loader).__module__.startswith("dataloader.")
        names = cls._fields if stock else state.get("_loader_extras", ())
        extras = cls(**{name: state[name] for name in names if name in state})
        if extras.batch_transform is not None and not callable(extras.batch_transform):
            raise TypeError(f"batch_transform must be callable, not {extras.batch_transform!r}")
        check_choice("on_error", extras.on_error, ("raise", "skip", "replace"))
        if extras.max_errors is not None:
            check_count("max_errors", extras.max_errors, 0)
        if extras.seed is not None:
            return extras._replace(seed=check_count("seed", extras.seed, 0))
        return extras


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)
