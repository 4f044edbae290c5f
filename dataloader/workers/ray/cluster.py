"""Joining a cluster."""

import os
import signal
import sys
import threading
from typing import Any

from dataloader.core.lazy import require

_SHARE = 0.01  # of a CPU


def connect() -> Any:
    """Ray, joined to the user's cluster, or else to a new one on this machine."""
    ray = require("ray", "ray", "backend='ray'")
    if ray.is_initialized():
        return ray
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray installs these, and it was not the user who asked for that.
    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        ray.init(include_dashboard=False)
    finally:
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return ray


def placement(ray: Any, workers: int) -> dict[str, Any]:
    """A sliver of a CPU keeps actors off nodes that offer none. A whole one could wait for ever."""
    free = ray.available_resources().get("CPU", 0) >= workers * _SHARE
    return {"num_cpus": _SHARE if free else 0, "scheduling_strategy": "SPREAD"}
