"""What a loader reports about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    backend: str  # "inline", "thread" or "process"
    path: str  # "tuned" or "plain"
    detail: str  # the tuned path's kernel, or why the plain path runs

    def __str__(self) -> str:
        return f"{self.path} path ({self.detail}), {self.backend} backend"
