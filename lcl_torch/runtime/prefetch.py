"""Load the next items while the device works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def prefetch(load: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """`map(load, items)` in order, at most `ahead` items early. With no threads it is plain `map`."""
    if threads == 0:
        yield from map(load, items)
        return
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1  # -1 leaves CUDA alone
    with ThreadPoolExecutor(threads, initializer=torch.cuda.set_device, initargs=(gpu,)) as pool:
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(load, item))
                if len(pending) > (ahead or 2 * threads):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
