"""CSR-style offsets that a file supplies to group its pairs or transitions. They must be validated before use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.runtime.arrays import Int64Array


def check_offsets(offsets: NDArray[Any], total: int, name: str, *, is_complete: bool = True) -> None:
    """Require nondecreasing offsets from 0 to `total` or, unless `is_complete`, within that range."""
    start, stop = offsets[0], offsets[-1]
    is_in_range = (start == 0 and stop == total) if is_complete else 0 <= start <= stop <= total
    if not is_in_range or (offsets[1:] < offsets[:-1]).any():
        raise ModelError(f"{name} is corrupt: expected nondecreasing offsets from 0 to {total}.")


def expand_offsets(offsets: Int64Array, first_group: int = 0) -> Int64Array:
    """Return the group index of each element, numbering the groups from `first_group`."""
    return np.repeat(np.arange(first_group, first_group + len(offsets) - 1), np.diff(offsets))
