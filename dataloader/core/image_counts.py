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
    whole_decoder: str = ""  # This library was asked for whole images, which cannot be lazy.
    gains: int = 0  # Lazy images have taken on this many large decodes and resizes.
    turned_off: set[str] = field(default_factory=set)  # These operations failed their trials.
    looked_up: int = 0  # The user's code has decoded this many images under the loader's cache.
    hits: int = 0
    cache_bytes: int = 0  # This is the size of the cache at the end of the batch.
    # Some samples are measured, to tell what a cache would need.
    measured_samples: int = 0
    measured_bytes: int = 0

    def note(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def add(self, other: "ImageCounts") -> None:
        self.opened += other.opened
        self.read += other.read
        self.transformed += other.transformed
        self.fused += other.fused
        self.looked_up += other.looked_up
        self.hits += other.hits
        self.cache_bytes = max(self.cache_bytes, other.cache_bytes)
        self.measured_samples += other.measured_samples
        self.measured_bytes += other.measured_bytes
        self.note(other.obstacle)
        self.whole_decoder = self.whole_decoder or other.whole_decoder
        # Another thread may be reading the old set.
        self.turned_off = self.turned_off | other.turned_off

    def __bool__(self) -> bool:
        return bool(self.opened or self.transformed or self.obstacle or self.turned_off)

    @property
    def is_worth_reporting(self) -> bool:
        return bool(self or self.looked_up or self.hits or self.cache_bytes or self.measured_bytes)
