"""What the command line says, as the one value that each case is given."""

from dataclasses import dataclass

STORAGE_PARTS = ("speed", "faults", "resume", "opening")


@dataclass(frozen=True)
class Settings:
    """Paths are absolute. Where a field is None, each case has a default of its own."""

    photos: str | None = None
    digits: str | None = None
    other: str | None = None
    timm: str | None = None
    charts: str | None = None
    only: str = ""
    turns: int | None = None
    pairs: int | None = None
    seconds: float | None = None
    rows: int | None = None
    repeats: int | None = None
    batch_size: int | None = None
    workers: tuple[int, ...] = ()
    backend: str = "thread"
    device: str = "cuda"
    parts: tuple[str, ...] = STORAGE_PARTS
    texts: tuple[str, ...] = ()
    no_peers: bool = False

    def chosen(self, names):
        """Return the names that `--only` leaves."""
        return [name for name in names if self.only in name]
