"""`make gpu-check`: build, test and measure on a bare GPU machine, within eight minutes.

It needs torch, torchvision and a C compiler, and no network. With `cpu` as its argument, the tests
skip, and the figures only show that the command works.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT, Stopwatch

LIMIT = 470  # All the steps together have this many seconds.
PHOTOS = 250
SIDES = (500, 375)


def draw_photo(rng):
    """Noise at several scales gives files as large as ImageNet's, which decode as slowly."""
    levels = np.full((*SIDES[::-1], 3), 128.0)
    for cell, spread in ((64, 40), (16, 20), (4, 12), (1, 6)):
        shape = (SIDES[1] // cell + 1, SIDES[0] // cell + 1, 3)
        coarse = rng.normal(128, spread, shape).clip(0, 255).astype(np.uint8)
        levels += np.asarray(Image.fromarray(coarse).resize(SIDES, Image.BICUBIC)) - 128.0
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def write_photos(folder):
    rng = np.random.default_rng(0)
    for number in range(PHOTOS):
        draw_photo(rng).save(folder / f"{number}.jpg", quality=93, subsampling=0)
    index = folder / "photos.txt"
    index.write_text("".join(f"{number}.jpg {number}\n" for number in range(PHOTOS)))
    return str(index)


def run_step(title, arguments, seconds):
    """Return whether it worked. A step that overruns is ended with its workers."""
    print(f"\n## {title}\n", flush=True)
    # On a fault, a step prints the stacks of its threads.
    variables = {"DATALOADER_REQUIRE_EXTENSION": "1", "PYTHONFAULTHANDLER": "1"}
    step = subprocess.Popen(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | variables, start_new_session=True
    )
    try:
        return step.wait(max(seconds, 0)) == 0
    except subprocess.TimeoutExpired:
        print(f"It has run out of time, after {seconds:.0f} seconds.", flush=True)
        step.send_signal(signal.SIGABRT)
        with suppress(subprocess.TimeoutExpired):
            step.wait(2)
        return False
    finally:
        with suppress(ProcessLookupError):
            os.killpg(step.pid, signal.SIGKILL)
        step.wait()


def main(device="cuda"):
    watch = Stopwatch()
    import torch  # On a cold machine, this takes a good part of the time.

    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. To try this command without one: make gpu-check DEVICE=cpu")
    if not run_step("The extension", ["setup.py", "--quiet", "build_ext", "--inplace"], 150):
        sys.exit("The extension was not built. That needs a C compiler and Python's headers.")
    results = {
        "tests": run_step("The tests", ["-m", "unittest", "-v", "tests.torch.test_gpu"], 120)
    }
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "benchmarks", "gpu", "--photos", write_photos(Path(folder))]
        arguments += ["--device", device, "--no-peers", "--turns", "1", "--seconds", "1.5"]
        results["benchmark"] = run_step("The benchmark", arguments, LIMIT - watch.seconds())
    print(f"\nThat took {watch.seconds():.0f} seconds.")
    failed = [name for name, has_worked in results.items() if not has_worked]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
