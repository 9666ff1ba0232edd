"""Keep what a model has seen out of its evaluation: its training images, and its own boxes as ground truth."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save

from lcl_torch.data.dataset import Dataset
from lcl_torch.data.images import SUFFIXES, Images, suffix_of
from lcl_torch.data.video import VIDEO_DIGITS, Frame
from lcl_torch.data.wording import counted
from lcl_torch.errors import UserError
from lcl_torch.evaluation.matching import best_overlaps
from lcl_torch.outputs import folder
from lcl_torch.outputs.annotated import read_annotated
from lcl_torch.outputs.manifest import EXPORT, Manifest
from lcl_torch.outputs.origin import copied_from, original_digest
from lcl_torch.structures.boxes import Boxes, GroundTruth

FILE = "training_hashes.safetensors"
LEARNED = "the model learned from it"
SAME_EDGE = 0.55  # pixels: a VOC export rounds to whole ones
SAME_IOU = 0.9  # on an image that an export encoded anew, which moves the detector's boxes a little
# A person's box now and then agrees with the model's to the pixel. This many do not.
CHANCE_SHARE, CHANCE_COUNT = 0.2, 2


@dataclass(frozen=True)
class TrainingHashes:
    """Eight bytes for each training image and for each box found in one. They tell no name and no content."""

    images: np.ndarray  # uint64
    boxes: np.ndarray  # uint64
    whole: bool = True  # whether all training images are known

    @classmethod
    def of(cls, images: Images, learned: np.ndarray | None, boxes: Boxes, earlier: np.ndarray) -> "TrainingHashes":
        """`earlier` are the hashes of the images behind the model that training went on from."""
        digests = _original_digests(images)
        hashes = _image_hashes(images, digests)[slice(None) if learned is None else learned]
        return cls(np.union1d(hashes, earlier), np.unique(_box_hashes(digests, boxes)))

    def save(self, model: Path) -> None:
        (model / FILE).write_bytes(save({"images": self.images, "boxes": self.boxes}))

    @classmethod
    def read(cls, run: Path) -> "TrainingHashes":
        """From a run folder or its `model` folder."""
        model = run / folder.MODEL if (run / folder.MODEL).is_dir() else run
        try:
            stored = load((model / FILE).read_bytes())
            return cls(stored["images"], stored["boxes"])
        except FileNotFoundError:
            return cls._from_results(model.parent) if model.name == folder.MODEL else cls._unknown()
        except (SafetensorError, KeyError) as error:
            raise UserError(f"{model / FILE} is damaged ({error}).") from error

    @classmethod
    def _unknown(cls) -> "TrainingHashes":
        return cls(_hashes([]), _hashes([]), whole=False)

    @classmethod
    def _from_results(cls, run: Path) -> "TrainingHashes":
        """Up to 0.3.0 a run kept no hashes, but it names its images, and lists the copies in its exports."""
        if not (run / folder.BOXES).is_file() or not (root := folder.image_root(run)):
            return cls._unknown()
        images = read_annotated(run / folder.BOXES, root).images
        present = [(image.source, image) for image in images if image.source.is_file()]
        by_stem = {image.stem: image for image in images}
        exported = (run / name for name in Manifest(run).within([EXPORT]) if suffix_of(name) in SUFFIXES)
        copies = [(file, by_stem[file.stem]) for file in exported if file.stem in by_stem and file.is_file()]
        known = [(original_digest(file), image) for file, image in present + copies]
        boxes = _hashes(_box_text(digest, box.label, box.xyxy) for digest, image in known for box in image.boxes)
        return cls(_hashes(digest for digest, _ in known), boxes, whole=len(present) == len(images))

    def refuse_found_boxes(self, data: Dataset) -> None:
        """Refuse ground truth that is the boxes which training found."""
        if data.truth is not None:
            _refuse_own(np.isin(_box_hashes(_original_digests(data.images), data.truth), self.boxes), data)

    def new_images(self, data: Dataset) -> Dataset:
        """The data without the training images, which count as skipped."""
        learned = np.asarray(np.isin(image_hashes(data.images), self.images).any(axis=1))
        if learned.all():
            raise UserError(
                f"The model learned from all {len(learned):,} of these images, so their scores would mislead: "
                "pass other images, or ask for the training split with data.split=train."
            )
        rows, notes = np.flatnonzero(~learned), list(data.notes)
        if learned.any():
            notes.append(f"Left out {counted(int(learned.sum()), 'image')} that the model learned from.")
        if not self.whole:
            notes.append("This model does not record its training images, so any that are here may be scored.")
        skipped = data.skipped | {data.images.names[row]: LEARNED for row in np.flatnonzero(learned)}
        return replace(data.select(rows), skipped=skipped, notes=notes)


def refuse_detected_boxes(data: Dataset, detected: Boxes) -> None:
    """Refuse ground truth that is the detector's own boxes, as in an export of its predictions."""
    if data.truth is None or not len(detected):
        return
    iou, nearest = best_overlaps(data.truth, detected)
    same = (nearest >= 0) & ((data.truth.xyxy - detected.xyxy[nearest]).abs().amax(dim=1) <= SAME_EDGE)
    encoded = torch.tensor([copied_from(str(source)) is not None for source in data.images.sources])
    _refuse_own((same | (encoded[data.truth.image] & (iou > SAME_IOU))).numpy(), data)


def _refuse_own(own: np.ndarray, data: Dataset) -> None:
    """`own` is [ground-truth boxes] bool. A box of the whole image says nothing, as anyone would draw the same."""
    assert data.truth is not None
    sides = (data.truth.xyxy[:, 2:] - data.truth.xyxy[:, :2]).numpy()
    sizes = data.images.sizes[data.truth.image.numpy()]  # zero where the images were not opened
    own = own[((sides < sizes - 1) | (sizes == 0)).any(axis=1)]
    if own.any() and (own.all() or own.sum() > max(CHANCE_COUNT, CHANCE_SHARE * len(own))):
        raise UserError(
            f"{own.sum():,} of the {len(own):,} ground-truth boxes are this model's own, as in an export of its "
            "results: score it against boxes that a person drew."
        )


def image_hashes(images: Images) -> np.ndarray:
    """[images, 2] uint64: each one's own, and its video's or again its own."""
    return _image_hashes(images, _original_digests(images))


def _original_digests(images: Images) -> list[str]:
    return [copied_from(str(source)) or digest for source, digest in zip(images.sources, images.digests, strict=True)]


def _image_hashes(images: Images, digests: Sequence[str]) -> np.ndarray:
    """[images, 2]: its own, and its file's. To have learned from one frame is to know the video."""
    pairs = zip(images.sources, digests, strict=True)
    files = (digest[:VIDEO_DIGITS] if isinstance(source, Frame) else digest for source, digest in pairs)
    return np.column_stack([_hashes(digests), _hashes(files)])


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), "<u8")


def _box_text(digest: str, label: int, xyxy: Sequence[float]) -> str:
    """Rounded as `boxes.json` and then a VOC export round, so that every format gives the same."""
    return f"{digest} {label} {[round(round(edge, 2)) for edge in xyxy]}"


def _box_hashes(digests: Sequence[str], boxes: Boxes | GroundTruth) -> np.ndarray:
    rows = zip(boxes.image.numpy(), boxes.label.numpy(), boxes.xyxy.numpy(), strict=True)
    return _hashes(_box_text(digests[image], int(label), xyxy.tolist()) for image, label, xyxy in rows)
