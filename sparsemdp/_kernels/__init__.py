"""The compiled kernels. They do not validate arguments: callers must meet the preconditions that the stubs state."""

import os
import sys

lazy from sparsemdp._kernels.affinity import undo_binding, undo_earlier_bindings

__all__ = ["OPENMP_PLACES", "openmp"]

_BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}
_is_binding_requested = sys.platform == "linux" and not _BINDING_VARIABLES.isdisjoint(os.environ)
# A runtime derives its places from the affinity mask as it loads, so the mask must be complete by then.
_allowed_cpus = undo_earlier_bindings() if _is_binding_requested else set()

# By default libgomp's idle threads spin for milliseconds, which starves other processes on the same cores.
# It reads this setting once, as it loads.
_is_spin_count_overridden = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
if _is_spin_count_overridden:
    os.environ["GOMP_SPINCOUNT"] = "3000"
try:
    import sparsemdp._kernels.openmp as openmp
except ModuleNotFoundError as error:
    raise ImportError(
        f"sparsemdp's compiled kernels are not in {os.path.dirname(__file__)}. If that is a source checkout, it "
        "shadows the installed package: run Python from another directory, or install with `pip install -e .`"
    ) from error
finally:
    if _is_spin_count_overridden:
        del os.environ["GOMP_SPINCOUNT"]

OPENMP_PLACES = undo_binding(openmp.__file__, _allowed_cpus) if _is_binding_requested else []

if hasattr(os, "register_at_fork"):
    # A forked child would wait forever for the parent's threads.
    os.register_at_fork(before=openmp.release_threads)
