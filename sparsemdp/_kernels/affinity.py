"""CPU affinity under OpenMP thread binding.

With binding enabled, libgomp restricts the thread that loads it to the first OpenMP place. That thread's affinity mask
then understates the available CPUs, and new threads and child processes inherit it. The union of the places is the
correct set.
"""

import os
from pathlib import Path
lazy import ctypes

type Places = list[set[int]]


def find_libgomp_paths() -> list[str]:
    """Return the path of each loaded copy of libgomp. Wheels bundle copies under names such as libgomp-a34b.so.1."""
    mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    paths = {mapping.split(maxsplit=5)[-1] for mapping in mappings}
    return sorted(path for path in paths if Path(path).name.startswith("libgomp") and os.path.exists(path))


def read_places(library_path: str) -> Places:
    """Return the CPUs of each place of the OpenMP runtime that `library_path` is or links to."""
    runtime = ctypes.CDLL(library_path)
    if not hasattr(runtime, "omp_get_num_places"):  # A serial build, or a runtime older than OpenMP 4.5.
        return []
    places = []
    for place_index in range(runtime.omp_get_num_places()):
        cpu_ids = (ctypes.c_int * runtime.omp_get_place_num_procs(place_index))()
        runtime.omp_get_place_proc_ids(place_index, cpu_ids)
        places.append(set(cpu_ids))
    return places


def get_unbound_cpus(places: Places) -> set[int]:
    """Return the calling thread's affinity mask, or the union of `places` if it is bound to the first of them."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    cpus = os.sched_getaffinity(0)
    return cpus.union(*places) if places and cpus == places[0] else cpus


def undo_earlier_bindings() -> set[int]:
    """Unbind the calling thread from the places of every loaded libgomp, and return its affinity mask."""
    for path in find_libgomp_paths():
        os.sched_setaffinity(0, get_unbound_cpus(read_places(path)))
    return os.sched_getaffinity(0)


def undo_binding(library_path: str, allowed_cpus: set[int]) -> Places:
    """Unbind the calling thread from a newly loaded runtime, and return that runtime's places within `allowed_cpus`.

    libgomp accepts CPUs in GOMP_CPU_AFFINITY that `taskset` has excluded. Its worker threads stay bound.
    """
    places = [place & allowed_cpus for place in read_places(library_path)]
    os.sched_setaffinity(0, set().union(*places) or allowed_cpus)
    return places
