"""The detectors that a model folder may name. A name in a file is looked up here, never imported."""

from importlib import import_module

from lcl_torch.detectors.base import Detector

# A kind's class is in `lcl_torch.detectors.KIND.detector`.
KINDS = {"head": "HeadDetector", "linear": "LinearDetector", "dpm": "PartModelDetector"}


def detector_class(kind: str) -> type[Detector]:
    name = KINDS[kind]
    return getattr(import_module(f"lcl_torch.detectors.{kind}.detector"), name)
