"""Which of its routes the library takes on this operating system."""

import os
import sys

PORTABLE = "DATALOADER_PORTABLE"

# On Windows, Ctrl-C does not interrupt a wait. So the loop waits in steps of this many seconds.
LONGEST_WAIT = 0.1 if sys.platform == "win32" else None


def uses_linux() -> bool:
    """Whether to use what only Linux has. With the variable, Linux takes the route of macOS."""
    return sys.platform == "linux" and os.environ.get(PORTABLE, "") in ("", "0")
