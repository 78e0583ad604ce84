MIN_PARALLEL_WORK: int  # Matrix entries below which a loop runs on one thread.

def is_enabled() -> bool:
    """Return whether the kernels were compiled with OpenMP."""

def get_max_threads() -> int:
    """Return the runtime's current default, which follows OMP_NUM_THREADS and threadpoolctl."""

def release_threads() -> None:
    """Terminate the idle worker threads. The next parallel loop creates new ones."""
