"""Leave the caller's process as it was. This wraps the first import of torch too, so it does not import it."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

# A process that has started other ranks stays their rank 0. Without these, its next run would start them again.
RANK_VARIABLES = {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"}


@contextmanager
def process_restored() -> Iterator[None]:
    """As they load and run, Lightning, PyTorch and OpenCV set environment variables, and some draw random numbers."""
    before, random_state = dict(os.environ), random.getstate()
    try:
        yield
    finally:
        random.setstate(random_state)
        for name in (before.keys() | os.environ.keys()) - RANK_VARIABLES:
            if name not in before:
                os.environ.pop(name, None)
            elif os.environ.get(name) != before[name]:
                os.environ[name] = before[name]
