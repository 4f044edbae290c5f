"""The answer of a faster route that declines."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unsupported:
    """Why a faster route cannot be taken, and what the user can do about it, if anything."""

    reason: str
    remedy: str | None = None
