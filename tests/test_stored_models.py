"""A model folder of every released format still opens, and finds what it found.

`tests/stored` holds each folder's description and its tensors' shapes; their values come from a formula.
After raising the format's version, add its files with `python -m tests.test_stored_models`. Never change old ones.
"""

import hashlib
import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import lcl_torch
from lcl_torch.data.demo import write_demo
from lcl_torch.detectors.kinds import KINDS
from lcl_torch.model import FORMAT_VERSION
from tests.conftest import TINY_BACKBONE

STORED = Path(__file__).parent / "stored"


def by_formula(name, shape):
    position = torch.arange(int(np.prod(shape)), dtype=torch.float64) + zlib.crc32(name.encode()) % 1000
    values = min(0.1, len(position) ** -0.5) * (position**2 * 0.37).sin()
    return (values + name.endswith(("std", "norm.weight", "norm1.weight", "norm2.weight", "costs"))).float().view(shape)


def rebuild(stored, folder):
    shapes = {name: value.shape for name, value in timm.create_model("test_vit").state_dict().items()}
    save_file({name: by_formula(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    described = stored["model.json"] | {"backbone_weights": None}
    if described["backbone"]:
        checksum = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
        described["backbone"] = described["backbone"] | {"checksum": checksum}
    tensors = {name: by_formula(name, shape) for name, shape in stored["shapes"].items()}
    save_file(tensors | {k: torch.tensor(v) for k, v in stored["integers"].items()}, folder / "detector.safetensors")
    if "checksums" in described:  # spelled out, so that a change to how they are computed fails here
        fixed = {key: described[key] for key in described.keys() - {"checksums", "thresholds"}}
        fixed = json.loads(json.dumps(fixed | {"classes": len(described["classes"])}), parse_int=float)
        contents = {"model.json": json.dumps(fixed, sort_keys=True).encode()}
        contents["detector.safetensors"] = (folder / "detector.safetensors").read_bytes()
        described["checksums"] = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    (folder / "model.json").write_text(json.dumps(described))


def best_find(stored, folder):
    rebuild(stored, folder)
    down, across, colour = np.mgrid[:96, :128, :3]
    image = (((down // 24) * 83 + (across // 32) * 57 + colour * 101 + down * across // 64) % 256).astype(np.uint8)
    detector = lcl_torch.load(folder, weights=folder, accelerator="cpu", precision="32-true")
    (found,) = detector.predict(image, min_score=0)
    return {"label": found.labels[0], "score": float(found.scores[0]), "box": found.boxes[0].tolist()}


@pytest.mark.parametrize("file", sorted(STORED.glob("*.json")), ids=lambda file: file.stem)
def test_a_stored_model_finds_what_it_found(file, tmp_path):
    stored = json.loads(file.read_text())
    found, expected = best_find(stored, tmp_path), stored["finds"]
    assert found["label"] == expected["label"]
    assert found["score"] == pytest.approx(expected["score"], abs=0.01)
    assert found["box"] == pytest.approx(expected["box"], abs=2)


def test_every_kind_is_stored_in_the_current_format():
    assert all((STORED / f"{kind}-{FORMAT_VERSION}.json").exists() for kind in KINDS)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(lcl_torch.UserError, match="upgrade lcl_torch"):
        lcl_torch.load(tmp_path)


def store(kind, scratch, **settings):
    write_demo(scratch / "data", {"train": 10})
    choices = {
        "detector": kind,
        "audit": "none",
        "report": False,
        "cache": "none",
        "localizer": "patches",
        "localizer.sweeps": 2,
    }
    choices["tile"] = 96 if kind == "head" else None
    own = {f"detector.{key}": value for key, value in settings.items()}
    model = lcl_torch.train(scratch / "data", out=scratch / "run", **choices, **own, **TINY_BACKBONE) / "model"
    tensors = load_file(model / "detector.safetensors")
    stored = {
        "model.json": json.loads((model / "model.json").read_text()),
        "shapes": {name: list(value.shape) for name, value in tensors.items() if value.is_floating_point()},
        "integers": {name: value.tolist() for name, value in tensors.items() if not value.is_floating_point()},
    }
    (STORED / f"{kind}-{FORMAT_VERSION}.json").write_text(json.dumps(stored | {"finds": best_find(stored, scratch)}))


if __name__ == "__main__":
    QUICK = {
        "head": {"steps": 1, "composites": 0},
        "linear": {"context": True},
        "dpm": {"root_rounds": 1, "part_rounds": 1, "size": 128, "components": 1, "parts": 2, "steps": 10},
    }
    for name, quick in QUICK.items():
        with tempfile.TemporaryDirectory() as temporary:
            store(name, Path(temporary), **quick)
