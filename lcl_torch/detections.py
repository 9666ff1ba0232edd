"""What prediction from Python gives for one image."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from torch import Tensor

from lcl_torch.data.arrays import from_array
from lcl_torch.data.decoding import DECODE_ERRORS, to_rgb
from lcl_torch.data.inspection import read_image
from lcl_torch.data.video import Frame
from lcl_torch.errors import UserError
from lcl_torch.outputs.annotated import Box
from lcl_torch.outputs.drawing import draw_boxes

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True)
class Detections:
    """The objects in one image, the surest first."""

    image: str | None  # its path, if it came from a file
    boxes: np.ndarray  # [n, 4] float32: left, top, right, bottom, in pixels of the upright image
    scores: np.ndarray  # [n] float32 in 0..1
    labels: list[str]
    class_ids: np.ndarray  # [n] int64: the labels' positions in the model's classes
    size: tuple[int, int]  # the upright image's width and height
    frame: int | None = None  # in a video, whose path is then `image`: the frame's number, from 0
    time: float | None = None  # and its seconds since the first

    def __len__(self) -> int:
        return len(self.labels)

    def to_supervision(self) -> "supervision.Detections":
        """For supervision's annotators, zones and counters, and for the trackers that take its type."""
        try:
            import supervision
        except ImportError as error:
            raise UserError("to_supervision() needs supervision: pip install supervision.") from error
        names = {"class_name": np.array(self.labels, str)}
        return supervision.Detections(
            self.boxes.copy(), confidence=self.scores.copy(), class_id=self.class_ids.copy(), data={**names}
        )

    def draw(self, image: Image.Image | np.ndarray | Tensor | None = None) -> Image.Image:
        """A new picture with the boxes on it. Results keep no pixels, so pass the image unless it was a file."""
        picture = (
            self._read() if image is None else to_rgb(image) if isinstance(image, Image.Image) else picture_of(image)
        )
        if picture.size != self.size:
            raise UserError(f"The boxes are of an image of {self.size} pixels, and this one has {picture.size}.")
        boxes = map(Box, self.class_ids.tolist(), self.boxes.tolist(), self.scores.tolist())
        return draw_boxes(picture, boxes, dict(zip(self.class_ids.tolist(), self.labels, strict=True)))

    def _read(self) -> Image.Image:
        if self.image is None:
            raise UserError("These boxes were not found in a file: pass their image, as in draw(image).")
        if self.frame is not None:
            try:
                return Frame(self.image, self.frame, self.time or 0).decode()
            except DECODE_ERRORS as error:
                raise UserError(f"{self.image}: {error}.") from error
        if isinstance(read := read_image(self.image, None), str):
            raise UserError(f"{self.image}: {read}.")
        return read[0]


def picture_of(given: np.ndarray | Tensor) -> Image.Image:
    """A copy of an array [height, width, channels] or of a tensor [channels, height, width]."""
    if isinstance(given, np.ndarray):
        return from_array(given)
    return from_array((given.float() if given.is_floating_point() else given).numpy(force=True), channels_first=True)
