"""Train on the `train` split of each set in a folder, score on its `val`, and print one table.

    python -m benchmarks.accuracy DIR [overrides]
    python -m benchmarks.accuracy DIR detector=none      # the localizer alone: seconds a set, once features are cached

Overrides are those of `lcl-train`.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import numpy as np

from lcl_torch import config
from lcl_torch.data.readers import DataSource

COLUMNS = ("CorLoc of the localizer", "CorLoc", "AP50 on val", "CPU seconds")


def measure(data: Path, run: Path, overrides: list[str]) -> dict[str, float]:
    def execute(command: str, *settings: str) -> dict:
        shared = [
            f"data.path={config.quoted(data)}",
            "report=false",
            "overwrite=true",
            "trainer.enable_progress_bar=false",
        ]
        with redirect_stdout(sys.stderr):
            out = config.execute(command, config.compose_config(command, [*shared, *settings]))
        return json.loads((out / "metrics.json").read_bytes())

    start = time.process_time()
    trained = execute("train", f"out={config.quoted(run)}", *overrides)
    row = {"CPU seconds": time.process_time() - start}
    if "localizer" in trained:
        row["CorLoc of the localizer"] = trained["localizer"]["corloc"]["mean"]
    if "detector" in trained:
        places = [own for own in overrides if own.startswith(("cache=", "trainer.", "backbone.weights="))]
        row["CorLoc"] = trained["detector"]["corloc"]["mean"]
        row["AP50 on val"] = execute("evaluate", f"run={config.quoted(run)}", *places)["detector"]["ap"]["mean"]
    return row


def nameless(data: Path) -> str:
    """The override that prompts with a, b, c… in place of the class names, as if the classes were called that."""
    classes = DataSource(str(data)).read("train").tags.classes
    letters = (config.quoted(f"{name}: {chr(ord('a') + at % 26)}") for at, name in enumerate(classes))
    return f"prompts=[{','.join(letters)}]"


def boxed(data: Path, count: int, seed: int, file: Path) -> str:
    """The override that gives the ground truth of `count` random images of each class as drawn boxes."""
    listing, rng = DataSource(str(data)).read("train"), np.random.default_rng(seed)
    listing = listing.select(
        np.unique(np.concatenate([rng.permutation(own)[:count] for own in listing.tags.images_of]))
    )
    if listing.boxes is None or listing.fractional:
        sys.exit(f"--boxed needs ground truth in pixels, which {data} lacks")
    rows = zip(listing.boxes.image.tolist(), listing.boxes.label.tolist(), listing.boxes.xyxy.tolist(), strict=True)
    content = {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(listing.names)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(listing.tags.classes)],
        "annotations": [
            {"image_id": image, "category_id": label, "bbox": [left, top, right - left, bottom - top]}
            for image, label, (left, top, right, bottom) in rows
        ],
    }
    file.write_text(json.dumps(content))
    return f"boxes={config.quoted(file)}"


def thinned(data: Path, share: float, seed: int, folder: Path) -> Path:
    """A copy of a set without some of its training images, and without the annotation files of the same stem."""
    train = shutil.copytree(data, folder / data.name, copy_function=shutil.copyfile) / "train"
    stems = sorted({file.stem for file in train.iterdir()})
    dropped = set(np.random.default_rng(seed).permutation(stems)[round(share * len(stems)) :])
    for file in train.iterdir():
        if file.stem in dropped:
            file.unlink()
    return train.parent


def table(rows: dict[str, dict[str, float]]) -> str:
    columns = [name for name in COLUMNS if all(name in row for row in rows.values())]
    rows = rows | {"Mean": {name: mean(row[name] for row in rows.values()) for name in columns}}
    cells = [[title, *(f"{row[name]:.1f}" for name in columns)] for title, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in [["Set", *columns], ["---"] * (1 + len(columns)), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="each folder in it that has a train folder is a set")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sets", type=lambda text: text.split(","), help="only these, as in fruit,tiles")
    parser.add_argument("--nameless", action="store_true", help="give the classes meaningless names")
    parser.add_argument("--boxed", type=int, metavar="N", help="draw the ground truth of N random images of each class")
    parser.add_argument("--draw-seed", type=int, default=0, help="chooses those images, and those of --share")
    parser.add_argument("--share", type=float, help="train on a random share of the images, as in 0.8")
    parser.add_argument("--start-from", type=Path, metavar="DIR", help="go on from the runs that --keep left there")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    given, rows = parser.parse_intermixed_args(), {}
    sets = [train.parent for train in sorted(given.folder.glob("*/train"))]
    if not (sets := [data for data in sets if not given.sets or data.name in given.sets]):
        parser.error(f"{given.folder} holds no such set with a train folder")
    with tempfile.TemporaryDirectory() as scratch:
        for data in sets:
            overrides = given.overrides + ([nameless(data)] if given.nameless else [])
            if given.boxed:
                overrides.append(boxed(data, given.boxed, given.draw_seed, Path(scratch) / "drawn.json"))
            if given.start_from:
                overrides.append(f"start_from={config.quoted(given.start_from / data.name)}")
            source = thinned(data, given.share, given.draw_seed, Path(scratch) / "sets") if given.share else data
            rows[data.name] = measure(source, (given.keep or Path(scratch)) / data.name, overrides)
    print(table(rows))


if __name__ == "__main__":
    main()
