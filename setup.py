import sys
from glob import glob

from setuptools import Extension, setup

POSIX = sys.platform != "win32"
# A fused multiply-add rounds differently, and the filter weights must be Pillow's.
FLAGS = ["-O3", "-ffp-contract=off", "-fvisibility=hidden"] if POSIX else []
FOLDER = "dataloader/vision/csrc"


def extension(name, sources, libraries):
    return Extension(
        f"dataloader.vision.{name}",
        sources=[f"{FOLDER}/{source}.c" for source in sources],
        depends=sorted(glob(f"{FOLDER}/*.h")),
        libraries=libraries if POSIX else [],
        extra_compile_args=FLAGS,
        optional=True,  # Pillow and NumPy stand in for whichever does not build
    )


kernel = extension("_kernel", ["module", "render", "weights", "portable", "avx2"], ["m"])
# Apart, so that missing zlib headers do not cost the kernel too.
png = extension("_png", ["png"], ["z"])
jpeg_parts = ("module", "markers", "metadata", "huffman", "pixels")
jpeg = extension("_jpeg", [f"jpeg_{part}" for part in jpeg_parts], [])
records = extension("_records", ["records"], [])
setup(ext_modules=[kernel, png, jpeg, records] if POSIX else [kernel])
