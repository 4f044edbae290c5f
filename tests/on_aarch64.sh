#!/usr/bin/env bash
# Runs the tests of equal pixels on an emulated 64-bit ARM CPU, against Pillow's and torch's builds
# for it. It needs Debian 12 with qemu-user and gcc-aarch64-linux-gnu.
# Any arguments go to pytest in place of the list of tests.
# With QUICK_TESTS set but empty, property tests try all of their examples.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${ARM_HOME:-$PWD/build/aarch64}

if [ ! -e "$home/ready" ]; then
    mkdir -p "$home/lists/partial" "$home/debs"
    apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64)
    apt+=("-oDir::State::Lists=$home/lists" "-oDir::Cache=$home/debs")
    "${apt[@]}" update
    (cd "$home/debs" && "${apt[@]}" download python3.11-minimal libpython3.11-{minimal,stdlib,dev} \
        libc6 libexpat1 zlib1g libssl3 libffi8 libbz2-1.0 liblzma5 libsqlite3-0 libuuid1 \
        libgcc-s1 libstdc++6)
    for package in "$home"/debs/*.deb; do dpkg -x "$package" "$home/root"; done
    pip=(python3 -m pip install --quiet --target "$home/site" --only-binary=:all:)
    pip+=(--python-version 3.11 --platform=manylinux{_2_28,_2_27,2014}_aarch64)
    "${pip[@]}" cloudpickle deflate hypothesis numpy pillow psutil pytest pytest-timeout \
        filelock fsspec jinja2 networkx sympy typing-extensions
    # This release needs no CUDA on ARM, but pip would judge that by the machine that it runs on.
    "${pip[@]}" --no-deps torch==2.9.1 torchvision==0.24.1
    touch "$home/ready"
fi

flags=$(sed -n 's/^FLAGS = \[\(.*\)\]/\1/p' setup.py | tr -d '",')
include=$home/root/usr/include
aarch64-linux-gnu-gcc -shared -fPIC $flags -DPy_LIMITED_API=0x030a0000 -I"$include/python3.11" -idirafter "$include" \
    -Idataloader/pixels/csrc dataloader/pixels/csrc/{,*/}*.c -lm -ldl \
    -o dataloader/_native.cpython-311-aarch64-linux-gnu.so

# The emulator cannot start a thread in a forked process, which rules out worker processes.
[ $# -gt 0 ] || set -- -m "not slow" \
    tests/pixels/test_{pixels,jpeg,png,draft,operations,cache_file,ranges,arrays}.py tests/vision/test_preprocess.py \
    tests/translators/test_batch_plans.py::test_any_{steps_of_torchvision,stream_of_a_preprocess} \
    tests/translators/test_fusion.py::test_private_draws_equal_torchs
CI=true QUICK_TESTS=${QUICK_TESTS-1} PYTHONPATH="$home/site" qemu-aarch64 -cpu neoverse-n1 -L "$home/root" \
    "$home/root/usr/bin/python3.11" -m pytest -p no:cacheprovider --timeout=3000 "$@"
