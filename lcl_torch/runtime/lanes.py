"""Share a CPU's threads out among whole items. Within one image, they would mostly wait for each other."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(work: Callable[[T], R], items: Sequence[T], lanes: int) -> list[R]:
    """`map(work, items)` in `lanes` threads, which divide PyTorch's among them. Too few items run one by one."""
    if lanes == 1 or len(items) < lanes:
        return list(map(work, items))
    return list(_lanes(lanes, torch.get_num_threads()).map(work, items))


@cache
def _lanes(count: int, threads: int) -> ThreadPoolExecutor:
    pool, all_started = ThreadPoolExecutor(count, "lane"), threading.Barrier(count)

    def narrow(lane: int) -> None:
        torch.get_num_threads()  # a thread's first call sets its number from the process's
        torch.set_num_threads(max(1, (threads + lane) // count))
        all_started.wait()

    list(pool.map(narrow, range(count)))
    torch.set_num_threads(threads)  # the calls above also changed what later threads start with
    return pool
