"""What is measured, and the targets. Nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import dataclass

from lcl_torch.errors import UserError

SIZES = ("small", "large")


@dataclass(frozen=True)
class Row:
    work: str
    module: str  # holds a function of the row's name, which sets up the `Race`
    target: float  # of the peer's time over ours
    gpu_target: float | None = None
    devices: tuple[str, ...] = ("cpu", "cuda")


ROWS = {
    "prediction": Row("from JPEG files to boxes, against YOLO11s", "prediction", 1, devices=("cpu",)),
    "plsa": Row("pLSA, to the same likelihood", "learners", 5, gpu_target=100),
    "kmeans": Row("k-means, to the same inertia", "learners", 2),
    "svm": Row("30 linear SVMs, to the same objective", "learners", 10),
    "gibbs": Row("Gibbs sampling, to the same log joint", "sampling", 2, gpu_target=100),
    "gpu_prediction": Row("prediction against 2,000 images a second", "gpu", 1, devices=("cuda",)),
    "gpu_training": Row("cold training against 60 s for 2,500 images", "gpu", 1, devices=("cuda",)),
}


def chosen_rows(names: Sequence[str], device: str) -> list[str]:
    for name in names:
        if name not in ROWS:
            raise UserError(f"There is no row called {name}: the rows are {', '.join(ROWS)}.")
        if device not in ROWS[name].devices:
            raise UserError(f"The row {name} needs --device {ROWS[name].devices[0]}.")
    return list(names) or [name for name, row in ROWS.items() if device in row.devices]
