"""A hash of a list of paths or other names, by which a state or a rank knows its data again."""

import zlib
from collections.abc import Sequence

_AT_ONCE = 1 << 16


def common_start(names: Sequence[str]) -> str:
    """Do as `os.path.commonprefix`, which Python 3.15 deprecates."""
    first = min(names, default="")
    pairs = zip(first, max(names, default=""), strict=False)
    return first[: next((at for at, (a, b) in enumerate(pairs) if a != b), len(first))]


def hash_names(names: Sequence[str]) -> int:
    """Leave out the folder that they share, so that the data may move. Checkpoints hold this."""
    shared = common_start(names)
    start = max(shared.rfind("/"), shared.rfind("\\")) + 1
    digest = 0
    for at in range(0, len(names), _AT_ONCE):
        text = "\0".join([name[start:] for name in names[at : at + _AT_ONCE]])
        digest = zlib.crc32(text.replace("\\", "/").encode(errors="surrogatepass"), digest)
    return digest
