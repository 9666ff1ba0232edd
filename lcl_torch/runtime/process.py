"""The process's own settings. These come before the first import of torch, so this does not import it."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

# A process that has started other ranks stays their rank 0. Without these, its next run would start them again.
RANK_VARIABLES = {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"}
# How OpenMP's idle threads wait. GNU's runtime, which PyTorch has on Linux, follows the count; others the policy.
BRIEF_SPIN = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}


def spin_briefly() -> None:
    """Unless the user has chosen. By default a thread spins for milliseconds, on the core that its partner waits for.

    OpenMP reads this once, as it loads, and it cannot be undone: it is for the commands, not for a caller's process.
    """
    if not os.environ.keys() & {*BRIEF_SPIN, "KMP_BLOCKTIME"}:
        os.environ.update(BRIEF_SPIN)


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
