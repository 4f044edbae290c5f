import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# With the folder of a Python for Windows in this variable, any system builds the wheel for Windows.
CROSS_PYTHON = os.environ.get("DATALOADER_WINDOWS_PYTHON")
WINDOWS_PYTHON = sys.base_exec_prefix if sys.platform == "win32" else CROSS_PYTHON
FOLDER = Path("dataloader/pixels/csrc")
# The results must be Pillow's, so the code and not the compiler decides where a multiply-add is
# fused. Loops with comparisons of floats are vectorized only if those cannot trap.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]
# One build serves every Python from 3.10 on. Free-threaded builds cannot load that kind.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

extension = Extension(
    "dataloader._native",
    sources=sorted(path.as_posix() for path in FOLDER.rglob("*.c")),
    depends=sorted(path.as_posix() for path in FOLDER.rglob("*.h")),
    include_dirs=[FOLDER.as_posix()],
    libraries=["m", "dl"],
    define_macros=[("Py_LIMITED_API", "0x030a0000")] if STABLE_ABI else [],
    py_limited_api=STABLE_ABI,
    extra_compile_args=FLAGS,
    # Without a compiler, Pillow and NumPy do the work. A wheel for others must never lack it.
    optional=os.environ.get("DATALOADER_REQUIRE_EXTENSION") != "1",
)


class BuildExtension(build_ext):
    def get_ext_filename(self, fullname):
        if WINDOWS_PYTHON and STABLE_ABI:
            return os.path.join(*fullname.split(".")) + ".pyd"
        # From 3.15 on the name would hold the platform, and no older Python would find it.
        return re.sub(r"\.abi3-[^.]+", ".abi3", super().get_ext_filename(fullname))

    def build_extension(self, ext):
        if WINDOWS_PYTHON:
            self.build_with_zig(ext)
        else:
            super().build_extension(ext)

    def build_with_zig(self, ext):
        """MSVC lacks the vector types, and GCC misaligns them on the stack there.

        Zig's Clang has neither fault, and pip installs it for the build.
        """
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        built = Path(self.build_temp, target.name)  # The linker writes more files beside it.
        built.parent.mkdir(parents=True, exist_ok=True)
        macros = ext.define_macros or [("Py_GIL_DISABLED", "1")]
        python = "python3" if STABLE_ABI else f"python3{sys.version_info.minor}t"
        # Without a target, the code would need all the instructions of the CPU that built it.
        command = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
        command += ["-shared", "-s", *ext.extra_compile_args]
        command += [f"-D{name}={value}" for name, value in macros]
        command += [f"-I{folder}" for folder in (FOLDER, Path(WINDOWS_PYTHON, "include"))]
        command += [*ext.sources, str(Path(WINDOWS_PYTHON, "libs", f"{python}.lib"))]
        try:
            subprocess.run([*command, "-o", built], check=True)
        except subprocess.CalledProcessError as error:
            raise CompileError(f"Zig could not build {ext.name}") from error
        self.copy_file(built, target)


wheel = {"py_limited_api": "cp310"} if STABLE_ABI else {}
if CROSS_PYTHON:
    wheel["plat_name"] = "win_amd64"

setup(
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": wheel},
)
