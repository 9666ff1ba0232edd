"""A model's folder with its backbone's weights in it, for a machine that has no network."""

import shutil
from pathlib import Path

import torch

from lcl_torch.errors import UserError
from lcl_torch.model import BACKBONE, load_model
from lcl_torch.outputs.folder import MODEL
from lcl_torch.runtime.hardware import Hardware


def write_packed(run: Path, weights: str | None, folder: Path) -> None:
    model, detector = load_model(run, Hardware(torch.device("cpu")), weights)  # also checks the backbone's weights
    if (network := detector.settings().get("regions", {}).get("features", "tokens")) != "tokens":
        raise UserError(
            f"The detector of {run} cannot be packed, as it reads {network} features: "
            "copy its model folder and that network's file, and pass the file as backbone.weights."
        )
    shutil.copytree(run / MODEL, folder, ignore=shutil.ignore_patterns(BACKBONE), copy_function=shutil.copyfile)
    if detector.needs(model.backbone) and (file := model.backbone.file):
        (folder / BACKBONE).mkdir()
        shutil.copyfile(file, folder / BACKBONE / f"model{file.suffix}")  # timm tells the format by the suffix
