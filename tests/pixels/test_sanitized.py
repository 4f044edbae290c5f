"""The tests of the C code again, on a build with the address and undefined-behaviour sanitizers."""

import os
import shutil
import subprocess
import sys
from ctypes.util import find_library

import numpy as np
import pytest

from tests.helpers import FREE_THREADED, REPO, slow
from tests.images import noise
from tests.pixels.test_jpeg import METADATA, exif_bytes, random_file, with_segments
from tests.pixels.test_png import encode, random_chunks

FLAGS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv"
OF_PIXELS = ("pixels", "png", "jpeg", "cache_file", "operations", "draft", "ranges", "arrays")
FILES = (*(f"tests/pixels/test_{name}.py" for name in OF_PIXELS), "tests/fusion/test_lazy_image.py")
WITH_TORCH = (
    "tests/pixels/test_seams.py",
    "tests/translators/test_batch_plans.py",
    "tests/translators/test_functions.py",
    "tests/fusion/test_lazy_steps.py",
)
QUICK = (
    "any_plan or any_chain or refuses_sizes or refuses_wrong or version_1 or left_to_pillow"
    " or truncated_file or packing or ranges or any_box or any_strides"
)


def runtime():
    if sys.platform != "linux" or not shutil.which("gcc"):
        return None
    path = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return path if os.path.isabs(path) else None


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "selection", [QUICK, slow("not any_calls and not every_colour")], ids=["quick", "all"]
)
def test_under_the_sanitizers(selection, tmp_path, needs):
    needs(runtime(), "gcc with the address sanitizer")
    for name in ("dataloader", "tests"):
        shutil.copytree(REPO / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(REPO / name, tmp_path)
    # Most of the quick case's time would go to optimizing the sanitizers' checks.
    if selection == QUICK:
        (tmp_path / "setup.py").write_text((REPO / "setup.py").read_text().replace("-O3", "-O0"))

    def run(*arguments, **env):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    run("setup.py", "build_ext", "--inplace", CC="gcc", CFLAGS=FLAGS)
    built = list(tmp_path.glob("dataloader/*.so"))
    assert len(built) == 1 and all(b"__asan_report" in path.read_bytes() for path in built)
    run(
        *("-m", "pytest", "-xs", "--timeout=600", "-k", selection),
        *FILES,
        *(() if selection == QUICK else WITH_TORCH),
        LD_PRELOAD=f"{runtime()} libstdc++.so.6",  # It has to see torch's exceptions.
        ASAN_OPTIONS="detect_leaks=0",  # Python itself frees little at exit
        PYTHONMALLOC="default" if FREE_THREADED else "malloc",
        CI="true",
    )


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.skipif(
    not (shutil.which("clang") and find_library("deflate")), reason="needs clang and libdeflate"
)
def test_the_readers_under_libfuzzer(tmp_path, monkeypatch):
    rng, source, seeds = np.random.default_rng(0), REPO / "dataloader/pixels/csrc", tmp_path / "in"
    seeds.mkdir()
    for at in range(90):
        data = random_file(rng, 60, exif=exif_bytes(at % 9))
        (seeds / f"{at}").write_bytes(with_segments(data, *METADATA[2:][: at % 6]))
    noise(9, 9).save(seeds / "two", "MPO", save_all=True, append_images=[noise(8, 8)])
    for at in range(90):
        (seeds / f"{at}.png").write_bytes(encode(random_chunks(rng, any_depth=at % 2)))
    for path in seeds.iterdir():
        path.write_bytes(path.read_bytes() + rng.bytes(8))
    build = ["clang", "-O2", *FLAGS.split(), "-fsanitize=fuzzer", f"-I{source}", "-o", "fuzz"]
    build += [
        REPO / "tests/pixels/fuzz_readers.c",
        *(path for folder in ("cpu", "jpeg", "png") for path in source.glob(f"{folder}/*.c")),
        *(source / "resize" / name for name in ("render.c", "weights.c")),
        "-lm",
        "-ldl",
    ]
    monkeypatch.setenv("LIBDEFLATE", find_library("deflate"))
    seconds = os.environ.get("FUZZ_SECONDS", "30")
    for command in (
        build,
        ["./fuzz", "in", "-seed=1", "-timeout=10", f"-max_total_time={seconds}"],
    ):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
    print(*done.stderr.splitlines()[-12:], sep="\n")
