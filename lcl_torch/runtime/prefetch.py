"""Load the next items while the device works on this one. Checking a data set uses this without loading torch."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prefetch(load: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """`map(load, items)` in order, at most `ahead` items early. With no threads it is plain `map`."""
    if threads == 0:
        yield from map(load, items)
        return
    cuda = sys.modules.get("torch.cuda")
    on_same_gpu = partial(cuda.set_device, cuda.current_device()) if cuda and cuda.is_initialized() else None
    with ThreadPoolExecutor(threads, initializer=on_same_gpu) as pool:  # a new thread would start on GPU 0
        yield from _run_ahead(pool, load, items, ahead or 2 * threads)


def decode_ahead(load: Callable[[T], R], items: Iterable[T], threads: int, ahead: int) -> Iterator[R]:
    """As `prefetch`, in lasting threads that serve all callers in turn. `load` must use neither them nor the device."""
    return _run_ahead(_decoders(threads), load, items, ahead) if threads else map(load, items)


def in_chunks(ahead: Callable[[Iterable[Any]], Iterator[R]], chunks: Sequence[np.ndarray]) -> Iterator[list[R]]:
    """The results of each chunk's items. `ahead` is one of the two above, and runs on across the chunks' ends."""
    results = ahead(chain.from_iterable(chunks))
    return (list(islice(results, len(chunk))) for chunk in chunks)


@cache
def _decoders(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "decoder")


def _run_ahead(pool: ThreadPoolExecutor, load: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for unwanted in pending:
            unwanted.cancel()
