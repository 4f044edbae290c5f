"""Run another script up to its first loop, time whole epochs of that loader alone, and stop."""

import os
import runpy
import sys
import time

import torch

EPOCHS = 3
KIND = torch.utils.data.DataLoader
ITERATE = KIND.__iter__


def time_epochs(loader):
    KIND.__iter__ = ITERATE
    seconds = []
    for _ in range(1 + EPOCHS):
        began = time.perf_counter()
        for _ in ITERATE(loader):
            pass
        seconds.append(time.perf_counter() - began)
    print(f"seconds {sum(seconds[1:])}\n", end="", flush=True)
    loader._iterator = None  # This ends persistent workers.
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os._exit(0)  # Lightning's teardown fails on an exception from here.


if __name__ == "__main__":
    KIND.__iter__ = time_epochs
    sys.argv.pop(0)
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
