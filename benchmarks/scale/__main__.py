"""The checks of docs/scale.md. Each prints a line of JSON. All run on the CPU, with one thread a process.

    python -m benchmarks.scale                       # every check
    python -m benchmarks.scale ranks kills           # some
    python -m benchmarks.scale large --images 40400
    python -m benchmarks.scale ranks speedup data.path=VOC2007 data.split=train

Arguments with `=` are settings of `lcl-train`. For ranks, speedup, nodes and rounding they replace the demo set's.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.scale import growth, kills, ranks, rounding
from benchmarks.scale.commands import Trial

CHECKS = {
    "ranks": ranks.agreement,
    "speedup": ranks.speedup,
    "nodes": ranks.nodes,
    "growth": growth.tenfold,
    "large": growth.large,
    "kills": kills.kills,
    "rounding": rounding.cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="CHECK|KEY=VALUE", help=f"checks: {', '.join(CHECKS)}")
    parser.add_argument("--images", type=int, help="of the generated set (for growth, the smaller one)")
    options = parser.parse_intermixed_args()
    names, settings = ([word for word in options.words if ("=" in word) == side] for side in (False, True))
    if unknown := set(names) - set(CHECKS):
        parser.error(f"there is no check called {unknown.pop()}")
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in names or CHECKS:
        with tempfile.TemporaryDirectory() as scratch:
            figures = CHECKS[name](Trial(Path(scratch), options.images, settings))
        print(json.dumps({"check": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
