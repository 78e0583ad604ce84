"""The versions and build options of this installation."""

import platform

import numpy as np
import scipy

from sparsemdp._kernels import openmp
from sparsemdp.runtime.threads import count_threads

VERSION = "0.2.0"


def describe_build() -> dict[str, str]:
    return {
        "sparsemdp": VERSION,
        "OpenMP": "on" if openmp.is_enabled() else "off (serial build)",
        "threads": str(count_threads()),
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }


def show_config() -> None:
    """Print the versions in use, whether the build has OpenMP, and the default number of threads."""
    for name, value in describe_build().items():
        print(f"{name}: {value}")
