"""Score what a user would try first, on the splits and by the protocol of `lcl-train` and `lcl-evaluate`.

    python -m benchmarks.baselines gradcam DATA
    python -m benchmarks.baselines zeroshot DATA --images 500

Prints CorLoc on `train` and mAP on `val`.
"""

import argparse
import json
from dataclasses import replace

import numpy as np

from lcl_torch.data.dataset import Dataset, open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.runtime.engine import Engine


def first_images(data: Dataset, count: int | None) -> Dataset:
    """Images are ordered by their content's digest, so the first ones are a fair sample."""
    rows = np.arange(len(data.images))[:count]
    assert data.truth is not None, "the data has no ground truth to score with"
    return replace(data, images=data.images.select(rows), tags=data.tags.select(rows), truth=data.truth.within(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", choices=["gradcam", "zeroshot"])
    parser.add_argument("data", help="a data set with ground truth")
    parser.add_argument("--model", help="a timm classifier, or an OWL-ViT model of the Hugging Face Hub")
    parser.add_argument("--images", type=int, help="use only this many of each split")
    given, engine = parser.parse_args(), Engine.start()
    train, val = (open_dataset(DataSource(given.data).read(split), engine) for split in ("train", "val"))
    train, val = first_images(train, given.images), first_images(val.with_classes(train.tags.classes), given.images)
    if given.method == "gradcam":
        from benchmarks.baselines.gradcam import find_boxes
    else:
        from benchmarks.baselines.zeroshot import find_boxes
    on_train, on_val = find_boxes(train, val, given.model, engine)
    corloc = Scorer(train.tags, train.truth, train.protocol).localization(on_train)["corloc"]
    ap = Scorer(val.tags, val.truth, val.protocol).detection(on_val, on_val, [0] * len(val.tags.classes))["ap"]
    print(json.dumps({"corloc": corloc, "ap": ap}, indent=2))


if __name__ == "__main__":
    main()
