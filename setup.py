import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

POSIX = sys.platform != "win32"
FOLDER = "dataloader/vision/csrc"
KERNEL = [f"{FOLDER}/{name}.c" for name in ("module", "render", "weights", "portable", "avx2")]

extension = Extension(
    "dataloader.vision._native",
    sources=sorted(glob(f"{FOLDER}/*.c")) if POSIX else KERNEL,
    depends=sorted(glob(f"{FOLDER}/*.h")),
    libraries=["m", "z"] if POSIX else [],
    define_macros=[("HAVE_ZLIB", "1")],
    # A fused multiply-add rounds differently, and the filter weights must be Pillow's.
    extra_compile_args=["-O3", "-ffp-contract=off", "-fvisibility=hidden"] if POSIX else [],
    optional=True,  # Without a compiler, Pillow and NumPy do the work.
)


class BuildWithOrWithoutZlib(build_ext):
    """Missing zlib headers cost the PNG reader, and not the rest of the extension."""

    def build_extension(self, extension):
        try:
            super().build_extension(extension)
        except CCompilerError:
            if not POSIX:
                raise
            extension.sources.remove(f"{FOLDER}/png.c")
            extension.libraries.remove("z")
            extension.define_macros = [("HAVE_ZLIB", "0")]
            super().build_extension(extension)


setup(ext_modules=[extension], cmdclass={"build_ext": BuildWithOrWithoutZlib})
