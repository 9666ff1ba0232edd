"""What is measured, and the targets. Nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import dataclass

from lcl_torch.errors import UserError

SIZES = ("small", "large")


@dataclass(frozen=True)
class Row:
    work: str
    module: str  # holds a function of the row's name, which sets up the `Race`
    target: float
    at_most: bool = False  # the ratio is our time over the peer's, not the peer's over ours
    gpu_target: float | None = None
    fp32_target: float | None = None  # where the hardware has no bf16
    gpu_only: bool = False
    slow: bool = False


ROWS = {
    "plsa": Row("pLSA, to the same likelihood", "learners", 5, gpu_target=100),
    "kmeans": Row("k-means of 20 classes, to the same inertia", "learners", 2),
    "svm": Row("30 linear SVMs, to within 1% of the objective", "learners", 10),
    "gibbs": Row("Gibbs sampling, to the same log joint", "sampling", 2, gpu_target=100),
    "proposals": Row("region proposals, at the same recall", "proposals", 5),
    "backbone": Row("backbone features", "networks", 2, fp32_target=1),
    "prediction": Row("from JPEG files to boxes", "networks", 5),
    "ap": Row("VOC average precision", "scoring", 5),
    "usage": Row("lcl-train --help (small) and a mistyped key (large)", "processes", 1, at_most=True),
    "startup": Row("lcl-predict on one image, the whole process", "processes", 1.5, at_most=True),
    "localizer": Row("the default localizer, cold", "processes", 1.5, at_most=True, slow=True),
    "training": Row("the default training, cold", "processes", 4, at_most=True, slow=True),
    "gpu_prediction": Row("prediction against 1,000 images a second", "networks", 1, gpu_only=True),
    "gpu_training": Row("training against 3 minutes", "processes", 1, at_most=True, gpu_only=True, slow=True),
}


def chosen_rows(names: Sequence[str], device: str) -> list[str]:
    for name in names:
        if name not in ROWS:
            raise UserError(f"There is no row called {name}: the rows are {', '.join(ROWS)}.")
        if ROWS[name].gpu_only and device != "cuda":
            raise UserError(f"The row {name} needs --device cuda.")
    return list(names) or [n for n, row in ROWS.items() if not row.slow and (device == "cuda" or not row.gpu_only)]
