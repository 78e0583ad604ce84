import numpy as np
from numpy.typing import NDArray

def prefault_pages(buffer: NDArray[np.uint8], threads: int) -> None:
    """Write one byte per page, so that the contents of `buffer` are undefined."""
