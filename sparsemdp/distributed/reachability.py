"""Graph search across ranks."""

import numpy as np

from sparsemdp.graph import Graph
from sparsemdp.runtime.arrays import Mask
from sparsemdp.runtime.control import Control


def has_closed_subset(graph: Graph, state_mask: Mask, enabled_pairs: Mask | None, control: Control) -> bool:
    """Return whether some state cannot leave `state_mask` through `enabled_pairs`; False on timeout.

    Each round searches every partition backward from the states that can leave, and then exchanges the halo.
    """
    communicator, n_states = control.communicator, len(state_mask)
    can_leave = np.zeros(graph.csr.n_columns, np.bool_)
    can_leave[:n_states] = ~state_mask
    previous_count = -1.0
    while not control.is_timed_out():
        communicator.exchange_halo(can_leave.view(np.uint8))
        can_leave = graph.find_backward_reachable(can_leave, enabled_pairs).mask
        (remaining_count,) = communicator.allreduce_sum(int(np.count_nonzero(~can_leave[:n_states])))
        if remaining_count in (0, previous_count):
            return remaining_count > 0
        previous_count = remaining_count
    return False
