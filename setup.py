"""Compile csrc/*/*.pyx into sparsemdp._kernels, with OpenMP where the compiler has it.

SPARSEMDP_OPENMP=0 builds without threads and =1 insists on them.
SPARSEMDP_CHECKED=1 builds with bounds checks and AddressSanitizer.
"""

import os
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SOURCES = Path("csrc")
SOURCE_DIRECTORIES = sorted(str(path) for path in SOURCES.iterdir() if path.is_dir())
PACKAGE = "sparsemdp._kernels"
RUNTIME = f"{PACKAGE}._runtime"  # Cython's memoryview support, compiled once for all kernels.
CHECKED = os.environ.get("SPARSEMDP_CHECKED") == "1"
OPENMP = os.environ.get("SPARSEMDP_OPENMP")
# setuptools does not rebuild when only flags change, so each kind of build has its own directory.
BUILD = Path("build", *["checked"] * CHECKED, *["serial"] * (OPENMP == "0"))
GENERATED = BUILD / "cython"
UNSAFE_FLAGS = {"-Ofast", "-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations", "-fassociative-math"}

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        from Cython.Build import cythonize

        self.parallel = self.parallel or os.cpu_count()
        declared = self.distribution.ext_modules
        runtime = Extension(RUNTIME, [str(GENERATED / "_runtime.c")])
        GENERATED.mkdir(parents=True, exist_ok=True)
        self.distribution.ext_modules = cythonize(
            [*(extension for extension in declared if extension.name != RUNTIME), runtime],
            build_dir=str(GENERATED),
            include_path=SOURCE_DIRECTORIES,
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=RUNTIME,
        )
        super().finalize_options()

    def get_source_files(self) -> list[str]:
        """Give the sdist the Cython sources, not the C that was generated from them."""
        return sorted(str(path) for path in SOURCES.glob("*/*"))

    def build_extensions(self) -> None:
        compile_flags, link_flags = self.detect_openmp_flags()
        if self.compiler.compiler_type == "msvc":
            compile_flags += ["/O2", "/fp:precise"]
        else:
            # The proofs count roundings, so the compiler may not fuse operations on its own.
            compile_flags += ["-ffp-contract=off", "-fno-math-errno"]
            if UNSAFE_FLAGS & {*self.compiler.compiler_so, *self.compiler.linker_so}:
                raise CompileError(f"the error bounds need IEEE arithmetic: build without {sorted(UNSAFE_FLAGS)}")
            if CHECKED:
                compile_flags += ["-O1", "-g1", "-fsanitize=address", "-fno-omit-frame-pointer"]
                link_flags += ["-fsanitize=address"]
            else:
                compile_flags += ["-O3", "-g0"]
        for extension in self.extensions:
            extension.extra_compile_args, extension.extra_link_args = compile_flags, link_flags
        super().build_extensions()

    def detect_openmp_flags(self) -> tuple[list[str], list[str]]:
        if self.compiler.compiler_type == "msvc":
            candidates = [(["/openmp"], [])]
        else:
            candidates = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
        for compile_flags, link_flags in candidates if OPENMP != "0" else []:
            if self.can_link("omp_get_max_threads()", compile_flags, link_flags):
                # gcc reports an older _OPENMP than it implements, so only linking can tell.
                can_pause = self.can_link("omp_pause_resource_all(omp_pause_soft)", compile_flags, link_flags)
                return compile_flags + ["-DSPARSEMDP_CAN_PAUSE"] * can_pause, link_flags
        if OPENMP == "1":
            raise CompileError("SPARSEMDP_OPENMP=1, but the compiler cannot build an OpenMP program")
        return [], []

    def can_link(self, call: str, compile_flags: list[str], link_flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "probe.c")
            source.write_text(f"#include <omp.h>\nint main(void) {{ return _OPENMP + {call}; }}\n")
            try:
                objects = self.compiler.compile([str(source)], output_dir=directory, extra_postargs=compile_flags)
                self.compiler.link_executable(objects, "probe", output_dir=directory, extra_postargs=link_flags)
            except CompileError, LinkError:
                return False
        return True


setup(
    ext_modules=[
        Extension(
            f"{PACKAGE}.{source.stem}",
            [str(source)],
            include_dirs=SOURCE_DIRECTORIES,
            depends=[str(header) for header in SOURCES.glob("*/*.h")],
        )
        for source in sorted(SOURCES.glob("*/*.pyx"))
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"build": {"build_base": str(BUILD)}},
)
