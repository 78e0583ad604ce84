"""Detection of an iteration that has stopped making progress."""

import math


class StagnationMonitor:
    """Counts the iterations since an error measure last fell below `reduction` times its best value."""

    def __init__(self, reduction: float = 1.0, initial: float = math.inf) -> None:
        self._reduction = reduction
        self.best = initial
        self.stalled_iteration_count = 0

    def update(self, error: float, weight: int = 1) -> bool:
        """Record one iteration, which counts `weight` times if it stalls. Return whether it made progress."""
        is_progress = error < self._reduction * self.best
        if is_progress:
            self.best, self.stalled_iteration_count = error, 0
        else:
            self.stalled_iteration_count += weight
        return is_progress
