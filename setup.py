import sys
from glob import glob
from os.path import basename

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

POSIX = sys.platform != "win32"
FOLDER = "dataloader/vision/csrc"
# These need a POSIX system: the readers, and the cache.
READERS = ("checksum", "decode", "files", "jpeg", "png", "records")
SOURCES = sorted(glob(f"{FOLDER}/*.c"))
# The results must be Pillow's, so the code and not the compiler decides where a multiply-add is
# fused. Loops with comparisons of floats are vectorized only if those cannot trap.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]

extension = Extension(
    "dataloader.vision._native",
    sources=[path for path in SOURCES if POSIX or not basename(path).startswith(READERS)],
    depends=sorted(glob(f"{FOLDER}/*.h")),
    libraries=["m", "z"] if POSIX else [],
    define_macros=[("HAVE_ZLIB", "1")],
    extra_compile_args=FLAGS if POSIX else [],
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
