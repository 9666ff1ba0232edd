"""How long a table of a million rows takes to read: `python benchmarks/read_table.py`."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lcl_torch.data.readers import DataSource

CLASSES = 20
# Each form's header, and the cells after the image's name in a row.
FORMS: dict[str, tuple[str, Callable[[int], str]]] = {
    "tags": ("tags", lambda row: f"class {row % 1000};class {row % 7}"),
    "0/1 columns": (
        ",".join(f"kind {label}" for label in range(CLASSES)),
        lambda row: ",".join("01"[label == row % CLASSES] for label in range(CLASSES)),
    ),
    "boxes": (
        "class,xmin,ymin,xmax,ymax",
        lambda row: f"class {row % 1000},{row % 97},{row % 89},{row % 400 + 99},300",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        # Every row has its own name, and its file is looked for. The folders are links to one, to spare the disk.
        folder, table = Path(scratch) / "0", Path(scratch) / "tags.csv"
        folder.mkdir()
        for number in range(1000):
            (folder / f"{number}.jpg").touch()
        for number in range(1, rows // 1000 + 1):
            folder.with_name(str(number)).symlink_to(folder)
        for form, (header, cells) in FORMS.items():
            lines = (f"{row // 1000}/{row % 1000}.jpg,{cells(row)}\n" for row in range(rows))
            table.write_text(f"image,{header}\n" + "".join(lines), encoding="utf-8")
            wall, cpu = time.perf_counter(), time.process_time()
            count = len(DataSource(str(table)).read("train").names)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{form}: {count:,} images in {wall:.1f} s ({cpu:.1f} s of CPU)")


if __name__ == "__main__":
    main()
