import os
import re
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

POSIX = sys.platform != "win32"
FOLDER = Path("dataloader/pixels/csrc")
# These folders need a POSIX system: the readers, and the cache.
READERS = ("files", "jpeg", "png", "records")
SOURCES = [path for path in FOLDER.rglob("*.c") if POSIX or path.parent.name not in READERS]
# The results must be Pillow's, so the code and not the compiler decides where a multiply-add is
# fused. Loops with comparisons of floats are vectorized only if those cannot trap.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]
# MSVC knows `restrict` only in this mode.
MSVC_FLAGS = ["/std:c11", "/fp:precise"]
# One build serves every Python from 3.10 on. Free-threaded builds cannot load that kind.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

extension = Extension(
    "dataloader._native",
    sources=sorted(path.as_posix() for path in SOURCES),
    depends=sorted(path.as_posix() for path in FOLDER.rglob("*.h")),
    include_dirs=[FOLDER.as_posix()],
    libraries=["m", "dl"] if POSIX else [],
    define_macros=[("Py_LIMITED_API", "0x030a0000")] if STABLE_ABI else [],
    py_limited_api=STABLE_ABI,
    extra_compile_args=FLAGS if POSIX else MSVC_FLAGS,
    # Without a compiler, Pillow and NumPy do the work. A wheel for others must never lack it.
    optional=os.environ.get("DATALOADER_REQUIRE_EXTENSION") != "1",
)


class BuildForOlderPythons(build_ext):
    def get_ext_filename(self, fullname):
        """From 3.15 on the name would hold the platform, and no older Python would find it."""
        return re.sub(r"\.abi3-[^.]+", ".abi3", super().get_ext_filename(fullname))


setup(
    ext_modules=[extension],
    cmdclass={"build_ext": BuildForOlderPythons},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
)
