"""What a comparison has found."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

Result = Literal["equal", "different", "mended", "not repeatable", "not compared"]


@dataclass(frozen=True)
class Comparison:
    result: Result
    explanation: str
    batches: int = 0  # This many were compared.
    unit: str = "sample"
    # These are in that unit per second. The last is ours, with every image in the loader's cache.
    torch_rate: float | None = None
    rate: float | None = None
    cached_rate: float | None = None
    left_out: tuple[str, ...] = ()  # torch has no such options, so both ran without them.

    @property
    def ratio(self) -> float | None:
        return self.rate / self.torch_rate if self.rate and self.torch_rate else None

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "left_out": list(self.left_out), "ratio": self.ratio}

    def lines(self) -> Iterator[str]:
        yield f"compared with torch: {self.result}. {self.explanation}"
        if self.rate and self.torch_rate:
            line = (
                f"loading alone: {self.ratio:.2f}x as fast as torch, at {self.rate:,.0f} against "
                f"{self.torch_rate:,.0f} {self.unit}s/s"
            )
            if self.cached_rate:
                line += f", and {self.cached_rate / self.torch_rate:.2f}x from the cache"
            yield line
        if self.left_out:
            yield f"both ran without {', '.join(self.left_out)}, which torch does not have"
