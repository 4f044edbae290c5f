"""Once one read of a batch has used up its patience with a server, the others do not wait too."""

from weakref import WeakSet

from dataloader.core.context import SampleContext, current

_contexts: "WeakSet[SampleContext]" = WeakSet()


def give_up() -> None:
    """This lasts until the end of the batch that is being loaded."""
    if current.context is not None:
        _contexts.add(current.context)


def has_given_up() -> bool:
    return current.context in _contexts
