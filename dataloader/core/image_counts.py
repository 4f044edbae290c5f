"""Counting the images that take our routes, for `stats()`."""

from dataclasses import dataclass, field


@dataclass
class ImageCounts:
    """How many images the user's code has opened and transformed, and how many took our route."""

    opened: int = 0
    read: int = 0
    transformed: int = 0
    fused: int = 0
    obstacle: str = ""
    gains: int = 0  # Lazy images have taken on this many large decodes and resizes.
    turned_off: set[str] = field(default_factory=set)  # These operations failed their trials.

    def note(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def add(self, other: "ImageCounts") -> None:
        self.opened += other.opened
        self.read += other.read
        self.transformed += other.transformed
        self.fused += other.fused
        self.note(other.obstacle)
        # Another thread may be reading the old set.
        self.turned_off = self.turned_off | other.turned_off

    def __bool__(self) -> bool:
        return bool(self.opened or self.transformed or self.obstacle or self.turned_off)
