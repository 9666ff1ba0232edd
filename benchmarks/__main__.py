"""Time lcl_torch beside its fastest peers, on the same data and threads, to the same quality."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

from benchmarks.speed.rows import ROWS, SIZES, chosen_rows
from lcl_torch.errors import UserError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("the least is 1")
    return int(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    listed = "\n".join(f"  {name:<15}{row.work}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"rows:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="the rows to run; all by default")
    add("--size", choices=SIZES, help="only this size of input; both by default")
    add("--repeats", type=positive, help="timings of each side: by default 3, or fewer once they have taken 20 s")
    add("--threads", type=positive, help="for both sides; by default as many as PyTorch would take")
    add("--cpu-time", action="store_true", help="count processor time on one thread, for a busy machine")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="of lcl_torch; the peers stay on the CPU")
    add("--data", "--voc", type=Path, nargs="+", metavar="PATH", help="data sets, in place of generated images")
    add("--images", type=positive, help="how many the rows on images take, in place of their own numbers")
    add("--weights", help="as backbone.weights; random by default on a GPU, which needs no network")
    add("--run", type=Path, metavar="DIR", help="a finished run to predict with, in place of a briefly trained one")
    add("--json", action="store_true", help="print the rows as a JSON list")
    options = parser.parse_args(arguments)
    if options.cpu_time and (options.device == "cuda" or options.threads not in (None, 1)):
        parser.error("--cpu-time means one thread of a CPU")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    names = chosen_rows(options.rows, options.device)
    if threads := 1 if options.cpu_time else options.threads:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))  # libraries read them as they load

    from benchmarks.speed.inputs import Bench
    from benchmarks.speed.timing import measure

    results = []
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr if options.json else sys.stdout):
        weights = options.weights or ("random" if options.device == "cuda" else None)
        for data in options.data or [None]:
            bench = Bench(Path(scratch), options.device, options.cpu_time, data, options.images, weights, options.run)
            print(f"\n{bench}\n", flush=True)
            for name, size in product(names, [options.size] if options.size else SIZES):
                results.append(measure(name, size, bench, options.repeats))
                print(results[-1], flush=True)
    if options.json:
        print(json.dumps([result.as_json() for result in results], indent=2))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
