from typing import Any

def render(
    workspace: object,
    spec: tuple[Any, ...],
    pictures: tuple[tuple[Any, ...], ...],
    out: Any,
    avx2: bool,
    stream: bool,
    /,
) -> None: ...
def workspace() -> object: ...
def has_avx2() -> bool: ...
