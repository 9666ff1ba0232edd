"""Time the readers, the outputs, the Python calls and the presets: `python -m benchmarks.calls [GROUP ...]`."""

import argparse
import io
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks.calls import files, models, tables

# Each group makes its calls for a size. Its sizes count images, or rows.
GROUPS = {
    "files": (files.calls, 25, 25_000),
    "tables": (tables.calls, 1_000, 1_000_000),
    "estimators": (models.estimators, 1_000, 100_000),
    "presets": (models.presets, 80, 800),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--sizes", type=int, nargs="+", metavar="N", help="in place of each group's own two")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group called {unknown.pop()}")
    for group in options.groups or GROUPS:
        calls, *sizes = GROUPS[group]
        for size in options.sizes or sizes:
            with tempfile.TemporaryDirectory() as scratch:
                for name, call in calls(Path(scratch), size):
                    wall, cpu = time.perf_counter(), time.process_time()
                    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                        call()
                    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                    print(f"{name:<36}{size:>10,}{wall:>10.3f} s{cpu:>10.3f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
