"""Boxes drawn on a picture."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

from lcl_torch.outputs.annotated import Box

GOLDEN_RATIO = 0.618034  # a step that keeps any few hues in a row far apart
LONGEST_CAPTION = 40


def class_colour(label: int) -> tuple[int, ...]:
    """Bright enough for black text."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.14 + label * GOLDEN_RATIO) % 1, 0.62, 1))


def draw_boxes(picture: Image.Image, boxes: Iterable[Box], classes: Sequence[str] | Mapping[int, str]) -> Image.Image:
    """Draws on the picture itself, the surest box on top. Lines and letters grow with the picture."""
    pen, line = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 250))
    font = _font(picture)
    for box in sorted(boxes, key=lambda box: box.score):
        colour = class_colour(box.label)
        caption = f"{classes[box.label][:LONGEST_CAPTION]}{'?' if box.suspect else ''} {box.score:.2f}"
        pen.rectangle(box.xyxy, outline=colour, width=line)
        _, _, width, height = pen.textbbox((2 * line, line), caption, font)
        left, top = max(0, min(box.xyxy[0], picture.width - width)), max(0, box.xyxy[1] - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top), caption, "black", font)
    return picture


def draw_banner(picture: Image.Image, text: str) -> None:
    """A line of text along the bottom edge."""
    pen, font = ImageDraw.Draw(picture), _font(picture)
    top = picture.height - pen.textbbox((0, 4), text, font)[3]
    pen.rectangle((0, top, *picture.size), fill="darkred")
    pen.text((4, top + 2), text, "white", font)


def _font(picture: Image.Image) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(12, max(picture.size) // 40))
