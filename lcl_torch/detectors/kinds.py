"""The detectors that a model folder may name. A name in a file is looked up here, never imported."""

from pkgutil import resolve_name

from lcl_torch.detectors.base import Detector

KINDS = {
    "head": "lcl_torch.detectors.head.detector:HeadDetector",
    "linear": "lcl_torch.papers.lcl.linear.detector:LinearDetector",
    "dpm": "lcl_torch.papers.lcl.dpm.detector:PartModelDetector",
}


def detector_class(kind: str) -> type[Detector]:
    return resolve_name(KINDS[kind])
