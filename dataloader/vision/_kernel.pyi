from typing import Any

def render(
    workspace: object,
    avx2: bool,
    spec: tuple[Any, ...],
    size: tuple[int, int],
    pictures: tuple[tuple[Any, ...], ...],
    out: Any,
    stream: bool,
    /,
) -> tuple[int, float]: ...
def pixels(
    workspace: object, avx2: bool, size: tuple[int, int], picture: tuple[Any, ...], /
) -> bytes | None: ...
def workspace() -> object: ...
def has_avx2() -> bool: ...
