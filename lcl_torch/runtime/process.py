"""Leave the caller's process as it was. This wraps the first import of torch too, so it does not import it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# A process that has started other ranks stays their rank 0. Without these, its next run would start them again.
RANK_VARIABLES = {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"}


@contextmanager
def environment_restored() -> Iterator[None]:
    """Lightning, PyTorch and OpenCV set variables as they load and run, which the caller's children would inherit."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in (before.keys() | os.environ.keys()) - RANK_VARIABLES:
            if name not in before:
                os.environ.pop(name, None)
            elif os.environ.get(name) != before[name]:
                os.environ[name] = before[name]
