"""The host's allocator. Worker processes import this, so it stays free of torch."""

import numpy as np


def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, and faults it in again for the next image: a tenth of the time.

    Freeing one large block raises its thresholds for that (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    np.empty(31 * 2**20, np.uint8)
