"""How well the audit finds tags that were dropped at random.

    python benchmarks/missing_tags.py DATA [DATA ...] [--share 0.1] [--seeds 5]

Further arguments, such as audit.penalty=4, are settings of `lcl-train`.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from lcl_torch.config import compose_config, quoted, train_job
from lcl_torch.data.dataset import open_dataset
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import TrainJob
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import ABSENT


def count(job: TrainJob, share: float, seeds: int, state: Path) -> Counter[str]:
    """Summed over the seeds, but for `listed_as_given`, where no tag is dropped."""
    assert job.audit
    engine = Engine.start(**job.trainer)
    data = open_dataset(job.data.read("train"), engine, job.cache)
    features = FeatureBank(data.images, Backbone(job.backbone, engine.hardware), engine, job.cache)
    features.prepare([features.backbone])
    as_given = job.audit.review(features, data.tags, Stage(engine, state).then("as given"))
    counts = Counter(images=len(data.images), listed_as_given=len(as_given.missing))
    for seed in range(seeds):
        stage = Stage(engine, state, seed).then("audit")
        dropped = data.tags.pairs[stage.rng("drop").random(len(data.tags.pairs)) < share]
        listed = job.audit.review(features, data.tags.with_state(dropped, ABSENT), stage).missing
        found = sum(tuple(pair) in listed for pair in dropped.tolist())
        counts.update(dropped=len(dropped), listed=len(listed), found=found)
    return counts


def show(name: str, counts: Counter[str]) -> None:
    shares = {"precision": counts["listed"], "recall": counts["dropped"]}
    figures = {key: round(100 * counts["found"] / total, 1) if total else None for key, total in shares.items()}
    print(json.dumps({"data": name, **counts, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arguments", nargs="+", metavar="DATA")
    parser.add_argument("--share", type=float, default=0.1, help="of the tags that are dropped")
    parser.add_argument("--seeds", type=int, default=5)
    options, total = parser.parse_intermixed_args(), Counter[str]()
    settings = [own for own in options.arguments if "=" in own]
    for path in (own for own in options.arguments if own not in settings):
        quiet = ["out=unused", "trainer.enable_progress_bar=false", f"data.path={quoted(path)}"]
        with tempfile.TemporaryDirectory() as state:
            job = train_job(compose_config("train", [*quiet, *settings]))
            show(path, counts := count(job, options.share, options.seeds, Path(state)))
        total.update(counts)
    show("all", total)


if __name__ == "__main__":
    main()
