"""Long tables, in each of their forms."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from lcl_torch.data.readers import DataSource

Calls = Iterator[tuple[str, Callable[[], object]]]  # each is run before the next is set up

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


def calls(scratch: Path, rows: int) -> Calls:
    """Every row has its own name, and its file is looked for. The folders are links to one, to spare the disk."""
    folder, table = scratch / "0", scratch / "tags.csv"
    folder.mkdir()
    for number in range(1000):
        (folder / f"{number}.jpg").touch()
    for number in range(1, rows // 1000 + 1):
        folder.with_name(str(number)).symlink_to(folder)
    for form, (header, cells) in FORMS.items():
        lines = (f"{row // 1000}/{row % 1000}.jpg,{cells(row)}\n" for row in range(rows))
        table.write_text(f"image,{header}\n" + "".join(lines), encoding="utf-8")
        yield f"read a table of {form}", partial(DataSource(str(table)).read, "train")
