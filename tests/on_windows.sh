#!/usr/bin/env bash
# Builds the wheel for Windows in dist, installs it under Wine, and runs the quick tests that apply.
# It needs x86-64 Debian, and micromamba, mamba or conda. It installs Wine if that is missing.
# Any arguments go to pytest in place of the list of tests.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${WINDOWS_HOME:-$PWD/build/windows}
export WINEPREFIX=$home/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# Wine lacks a call that OpenMP makes, and parts of the C library that torch needs.
export KMP_AFFINITY=disabled
# The C and C++ libraries must be of one make. A crash must end its process, and start no debugger.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml,winedbg.exe="

if ! command -v wine >/dev/null; then
    root=$([ "$(id -u)" = 0 ] || echo sudo)
    $root apt-get update -qq
    $root apt-get install -y -qq --no-install-recommends wine wine64
fi

# Windows' Python cannot use every kind of stream that Wine passes on, but it can use pipes.
windows_python() { wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat; }

if [ ! -e "$home/ready" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "Python for Windows comes from conda-forge: install micromamba." >&2; exit 1; }
    rm -rf "$home"
    CONDA_SUBDIR=win-64 "$conda" create --yes --quiet --prefix "$home/python" \
        --override-channels --channel conda-forge python=3.11 ucrt
    "${PYTHON:-python3}" -m venv "$home/tools"
    "$home/tools/bin/pip" install --quiet 'setuptools>=70.1' uv 'ziglang>=0.17'
    # pip would choose each package's requirements for the system that it runs on.
    UV_NATIVE_TLS=1 "$home/tools/bin/uv" pip install --quiet --only-binary :all: \
        --python "$home/tools" --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$home/python/Lib/site-packages" --requirement tests/windows.txt
    wine winecfg -v win10 </dev/null >/dev/null 2>&1
    touch "$home/ready"
fi

# The copy has no files of other builds, and always the same path, by which Zig finds its cache.
rm -rf "$home/source"
mkdir "$home/source"
cp -r dataloader setup.py setup.cfg pyproject.toml README.md "$home/source"
DATALOADER_WINDOWS_PYTHON=$home/python DATALOADER_REQUIRE_EXTENSION=1 "$home/tools/bin/pip" wheel \
    --quiet --no-build-isolation --no-deps --wheel-dir "$home/source/dist" "$home/source"
mkdir -p dist
cp "$home"/source/dist/*.whl dist
(cd "$home/source/dist" && windows_python -m pip install --quiet --no-index --no-deps \
    --force-reinstall --no-warn-script-location ./*.whl)
windows_python tests/main_job.py

cp "$home/python/Lib/site-packages/dataloader/_native.pyd" dataloader
[ $# -gt 0 ] || set -- -m "not slow" -k "not fuzzed" --numprocesses 2 --dist worksteal \
    tests/{systems,pixels,index,stored} tests/caching/test_format.py tests/cli/test_writing.py \
    tests/storage/test_{archives,whole_shards}.py tests/vision/test_{dataset,sizes}.py \
    --ignore tests/pixels/test_sanitized.py
QUICK_TESTS=1 windows_python -m pytest -p no:cacheprovider "$@"
