import sys

from setuptools import Extension, setup

POSIX = sys.platform != "win32"
# A fused multiply-add rounds differently, and the filter weights must be Pillow's.
FLAGS = ["-O3", "-ffp-contract=off", "-fvisibility=hidden"] if POSIX else []
FOLDER = "dataloader/vision/csrc"


def extension(name, sources, libraries):
    return Extension(
        f"dataloader.vision.{name}",
        sources=[f"{FOLDER}/{source}.c" for source in sources],
        depends=[f"{FOLDER}/kernel.h"],
        libraries=libraries if POSIX else [],
        extra_compile_args=FLAGS,
        optional=True,  # Pillow and NumPy stand in for whichever does not build
    )


kernel = extension("_kernel", ["module", "render", "weights", "portable", "avx2"], ["m"])
# Apart, so that missing zlib headers do not cost the kernel too.
png = extension("_png", ["png"], ["z"])
setup(ext_modules=[kernel, png] if POSIX else [kernel])
