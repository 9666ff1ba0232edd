"""The detectors that a model folder may name. A name in a file is looked up here, and never imported."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from lcl_torch.detectors.base import DEFINED, Detector
from lcl_torch.errors import UserError

KINDS = {
    "head": "lcl_torch.detectors.head.detector:HeadDetector",
    "linear": "lcl_torch.papers.lcl.linear.detector:LinearDetector",
    "dpm": "lcl_torch.papers.lcl.dpm.detector:PartModelDetector",
}


def detector_class(kind: str) -> type[Detector]:
    """One of ours, one that the program has defined, or one of an installed plug-in."""
    if kind in KINDS:
        return resolve_name(KINDS[kind])
    if kind not in DEFINED:
        for plugin in entry_points(group="lcl_torch.detector"):
            plugin.load()
    if kind not in DEFINED:
        raise UserError(
            f"The model's detector, {kind!r}, is not known here: install its plug-in or, in Python, import its class."
        )
    return DEFINED[kind]
