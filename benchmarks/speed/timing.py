"""Time two sides in turn, and judge their ratio."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any, Generic, NamedTuple, TypeVar

from benchmarks.speed.inputs import Bench
from benchmarks.speed.rows import ROWS

T = TypeVar("T")

REST = 0.2  # seconds, for the thread pool of one side to stop spinning before the other side starts
REPEATS, PATIENCE = 3, 20  # pairs of timings, and the seconds after which no further pair is begun


class NotRun(Exception):
    """This machine lacks what the row needs."""


class Unmatched(Exception):
    """lcl_torch did not reach the peer's quality, which misses the target at any speed."""


class Race(NamedTuple):
    """Both sides are warm, and known to reach the same quality."""

    ours: Callable[[], object]
    peer: Callable[[], object] | float  # or the seconds allowed
    note: str
    peer_share: float = 1  # of the whole work that `peer` does
    remark: Callable[[float, float], str] | None = None  # on the median seconds: ours, and the peer's


def seconds_of(work: Callable[[], object], clock: Callable[[], float]) -> float:
    time.sleep(REST)
    start = clock()
    work()
    return clock() - start


@dataclass(frozen=True)
class Entry(Generic[T]):
    name: str
    setting: Any
    work: Callable[[], T]


Ladder = tuple[Callable[[Any], T], Sequence[Any]]  # a method, and its settings from the cheapest up


def quickest(ladders: Mapping[str, Ladder[T]], good: Callable[[T], bool], bench: Bench) -> Entry[T] | None:
    """Of each method's first setting that is good enough, the one that takes the least time. It is found by halving."""
    best, least = None, math.inf

    def enough(name: str, method: Callable[[Any], T], setting: Any) -> bool:
        """Whether no later setting can win."""
        nonlocal best, least
        start = bench.clock()
        outcome = method(setting)
        if (seconds := bench.clock() - start) >= least:
            return True
        if passed := good(outcome):
            best, least = Entry(name, setting, partial(method, setting)), seconds
        return passed

    for name, (method, settings) in ladders.items():
        bisect_left(settings, True, key=partial(enough, name, method))
    return best


def race_to(
    good: Callable[[T], bool], ours: Mapping[str, Ladder[T]], peers: Mapping[str, Ladder[T]], bench: Bench, note: str
) -> Race:
    """Each side's quickest way to an outcome that is good enough."""
    if not (own := quickest(ours, good, bench)):
        raise Unmatched("lcl_torch did not reach the level of quality")
    if not (peer := quickest(peers, good, bench)):
        raise NotRun("no peer reached the level of quality")
    return Race(own.work, peer.work, f"{note}; {own.name}: {own.setting}, against {peer.name}: {peer.setting}")


@dataclass(frozen=True)
class Result:
    name: str
    target: float
    data: str
    note: str
    ours: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)
    ran: bool = True

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def verdict(self) -> str:
        if not self.ratios:
            return "missed" if self.ran else "not run"
        return "met" if median(self.ratios) >= self.target else "missed"

    def as_json(self) -> dict[str, Any]:
        ratios = self.ratios
        return {
            "name": self.name,
            "data": self.data,
            "ratio": median(ratios) if ratios else None,
            "target": self.target,
            "verdict": self.verdict,
            "seconds": self.ours,
            "peer_seconds": self.peer,
            "note": self.note,
        }

    def __str__(self) -> str:
        ratio = seconds = ""
        if ratios := self.ratios:
            ratio = f"{median(ratios):.3g}x ({min(ratios):.3g} to {max(ratios):.3g})"
            seconds = f"{median(self.ours):.3g} s against {median(self.peer):.3g} s"
        target = f">= {self.target:g}x"
        return f"{self.name:<21}{ratio:<25}{target:<9}{self.verdict:<9}{seconds}\n    {self.note}"


def measure(name: str, size: str, bench: Bench, repeats: int | None) -> Result:
    row = ROWS[name]
    result = partial(Result, f"{name}/{size}", (bench.hardware.on_gpu and row.gpu_target) or row.target, bench.source)
    try:
        race = getattr(import_module(f"benchmarks.speed.{row.module}"), name)(bench, size == "large")
    except ModuleNotFoundError as error:
        return result(f"{error.name} is not installed: see the extra `bench`", ran=False)
    except (NotRun, Unmatched) as error:
        return result(str(error), ran=isinstance(error, Unmatched))
    ours, peer, began = [], [], time.perf_counter()
    for _ in range(repeats or REPEATS):
        peer.append(seconds_of(race.peer, bench.clock) / race.peer_share if callable(race.peer) else race.peer)
        ours.append(seconds_of(race.ours, bench.clock))
        if not repeats and time.perf_counter() - began > PATIENCE:
            break
    return result(race.note + (f"; {race.remark(median(ours), median(peer))}" if race.remark else ""), ours, peer)
