"""The tests of the C code again, on a build with the address and undefined-behaviour sanitizers."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import REPO, slow

FLAGS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv"
FILES = ("pixels", "png", "jpeg", "cache_file", "lazy_image", "operations")
QUICK = (
    "any_plan or any_chain or refuses_sizes or refuses_wrong or version_1 or left_to_pillow"
    " or truncated_file or packing"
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
    if (
        selection == QUICK
    ):  # Most of the quick case's time would go to optimizing the sanitizers' checks.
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
    built = list(tmp_path.glob("dataloader/vision/*.so"))
    assert len(built) == 1 and all(b"__asan_report" in path.read_bytes() for path in built)
    run(
        *("-m", "pytest", "-xs", "--timeout=600", "-k", selection),
        *(f"tests/vision/test_{name}.py" for name in FILES),
        LD_PRELOAD=runtime(),
        ASAN_OPTIONS="detect_leaks=0",  # Python itself frees little at exit
        PYTHONMALLOC="malloc",
        CI="true",
    )
