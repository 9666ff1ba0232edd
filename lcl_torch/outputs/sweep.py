"""The table that ends a sweep: its runs, with the mean and spread over seeds."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lcl_torch.outputs.folder import METRICS
from lcl_torch.outputs.manifest import Manifest
from lcl_torch.outputs.scores import list_scores
from lcl_torch.outputs.spreadsheet import write_csv
from lcl_torch.runtime.files import printable, replacing

SWEEP = "sweep.csv"
ON_SCREEN = ("corloc", "ap", "ap50", "seconds")  # the file has every score


@dataclass(frozen=True)
class SweptRun:
    number: int
    settings: dict[str, str]  # the overrides
    numbers: dict[str, float]  # scores in percent, and seconds

    @classmethod
    def read(cls, number: int, settings: dict[str, str], out: Path) -> "SweptRun":
        metrics = json.loads((out / METRICS).read_bytes())
        seconds = sum(stage["seconds"] for stage in metrics["stages"].values())
        return cls(number, settings, {score.key: score.mean for score in list_scores(metrics)} | {"seconds": seconds})


class SweepTable:
    """Runs that differ in nothing but their seed are a group."""

    def __init__(self, runs: Sequence[SweptRun]) -> None:
        self.runs = sorted(runs, key=lambda run: run.number)
        keys = dict.fromkeys(key for run in self.runs for key in run.settings)
        self.swept = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
        self.compared = [key for key in self.swept if key != "seed"]
        self.scores = sorted(dict.fromkeys(key for run in self.runs for key in run.numbers), key="seconds".__eq__)
        self.groups = defaultdict[tuple[str, ...], list[SweptRun]](list)
        for run in self.runs:
            self.groups[self._group(run)].append(run)

    def _group(self, run: SweptRun) -> tuple[str, ...]:
        return tuple(run.settings.get(key, "") for key in self.compared)

    def _over_seeds(self, group: tuple[str, ...], score: str) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation, which takes two runs."""
        values = [run.numbers[score] for run in self.groups[group] if score in run.numbers]
        return statistics.mean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    def write(self, folder: Path) -> Path:
        """A row for each run. Beside each of its scores stand the mean and spread of its group."""

        def row(run: SweptRun) -> list[object]:
            numbers = (
                n for key in self.scores for n in (run.numbers.get(key), *self._over_seeds(self._group(run), key))
            )
            return [run.number, *map(run.settings.get, self.swept), *(n and round(n, 3) for n in numbers)]

        manifest = Manifest(folder)
        manifest.refuse_foreign([SWEEP])
        manifest.refuse_edited()
        header = ["number", *self.swept, *(key + suffix for key in self.scores for suffix in ("", "/mean", "/std"))]
        with replacing(folder / SWEEP) as scratch:
            write_csv(scratch, header, map(row, self.runs))
        manifest.add([SWEEP], folder)
        return folder / SWEEP

    def __str__(self) -> str:
        """A line for each group."""

        def cell(mean: float | None, spread: float | None) -> str:
            return " ± ".join(f"{value:.1f}" for value in (mean, spread) if value is not None)

        shown = [key for key in self.scores if key.rpartition("/")[2] in ON_SCREEN]
        rows = [["runs", *self.compared, *shown]]
        for group, runs in self.groups.items():
            numbers = ",".join(str(run.number) for run in runs)
            rows.append([numbers, *map(printable, group), *(cell(*self._over_seeds(group, key)) for key in shown)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
