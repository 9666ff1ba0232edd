"""Time training from an empty cache, in this checkout and in another, on each set of a folder.

    python -m benchmarks.speed.training OTHER DIR [overrides]
    python -m benchmarks.speed.training . DIR --ours experiment=fast    # a preset against the default
    python -m benchmarks.speed.training . DIR --busy                    # beside a busy process, against alone

Overrides are those of `lcl-train`. Both checkouts run in this Python, and should have their weights downloaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

ROOT = Path(__file__).parents[2]


def train_cold(checkout: Path, data: Path, overrides: Sequence[str], cpu_time: bool = False) -> float:
    """The seconds of the whole command: by the wall clock, or of the processor with one thread."""

    def clock() -> float:
        return os.times().children_user + os.times().children_system if cpu_time else time.perf_counter()

    variables = os.environ | {"PYTHONPATH": str(checkout.resolve())} | ({"OMP_NUM_THREADS": "1"} if cpu_time else {})
    with tempfile.TemporaryDirectory() as scratch:
        places = [f"data.path={data}", f"out={Path(scratch, 'run')}", f"cache={Path(scratch, 'cache')}"]
        line, start = [sys.executable, str(checkout / "train.py"), *places, *overrides], clock()
        ended = subprocess.run(line, env=variables, capture_output=True, text=True)
        seconds = clock() - start
    if ended.returncode:
        sys.exit(f"Training in {checkout} on {data} failed:\n{ended.stderr[-2000:]}")
    return seconds


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="another checkout of the project")
    parser.add_argument("folder", type=Path, help="each folder in it that has a train folder is a set; else it is one")
    parser.add_argument("overrides", nargs="*", help="for both checkouts")
    parser.add_argument("--ours", action="append", default=[], metavar="OVERRIDE", help="for this checkout alone")
    parser.add_argument("--sets", type=lambda text: text.split(","), help="only these, as in fruit,tiles")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time on one thread")
    parser.add_argument("--busy", action="store_true", help="keep one core busy while this checkout trains")
    given = parser.parse_intermixed_args(arguments)
    sets = [train.parent for train in sorted(given.folder.glob("*/train"))] or [given.folder]
    if not (given.other / "train.py").is_file():
        parser.error(f"{given.other} is not a checkout: it has no train.py")
    if unknown := set(given.sets or ()) - {data.name for data in sets}:
        parser.error(f"{given.folder} holds no set called {min(unknown)}")

    def show(title: str, other: float, ours: float) -> None:
        print(f"| {title} | {other:.1f} | {ours:.1f} | {other / ours:.2f} |", flush=True)

    print(f"| Set | Seconds of {given.other} | Seconds here | Times as fast |\n|---|---|---|---|")
    others, ours = [], []
    for data in (data for data in sets if not given.sets or data.name in given.sets):
        others.append(train_cold(given.other, data, given.overrides, given.cpu_time))
        with busy_core() if given.busy else nullcontext():
            ours.append(train_cold(ROOT, data, given.overrides + given.ours, given.cpu_time))
        show(data.name, others[-1], ours[-1])
    show("All", sum(others), sum(ours))


if __name__ == "__main__":
    main()
