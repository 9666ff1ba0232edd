"""Make docs/examples.jpg: python docs/make_picture.py RUN...

Each run was trained on the `train` folder of a set that also has a `val` folder. Its first photos are shown, whatever
was found in them.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import lcl_torch
from lcl_torch.outputs.annotated import Box, read_annotated
from lcl_torch.outputs.drawing import draw_boxes
from lcl_torch.outputs.folder import image_root

SIZE, GAP, HEADING = (400, 260), 6, 30
HEADINGS = "Training photos: only their tags were given", "New photos: what the trained detector finds"


def drawn(file: Path, boxes: list[Box], classes: tuple[str, ...]) -> Image.Image:
    picture = Image.open(file)
    scale = np.tile(np.divide(SIZE, picture.size), 2)
    return draw_boxes(picture.resize(SIZE), [box._replace(xyxy=(box.xyxy * scale).tolist()) for box in boxes], classes)


def main(runs: list[Path]) -> None:
    sheet = Image.new("RGB", (len(runs) * (SIZE[0] + GAP) + GAP, 2 * (HEADING + SIZE[1]) + GAP), "white")
    tops = HEADING, 2 * HEADING + SIZE[1]
    for top, heading in zip(tops, HEADINGS, strict=True):
        ImageDraw.Draw(sheet).text((GAP, top - GAP), heading, "#1b2230", ImageFont.load_default(18), anchor="ld")
    for column, run in enumerate(runs):
        trained = read_annotated(run / "boxes.json", image_root(run))
        old = min((image for image in trained.images if image.boxes), key=lambda image: image.source)
        new = min(old.source.parent.with_name("val").glob("*.jpg"))
        (found,) = lcl_torch.load(run).predict([new])
        boxes = list(map(Box, found.class_ids.tolist(), found.boxes.tolist(), found.scores.tolist()))
        for top, shown in zip(tops, ((old.source, old.boxes), (new, boxes)), strict=True):
            sheet.paste(drawn(*shown, trained.classes), (GAP + column * (SIZE[0] + GAP), top))
    sheet.save(Path(__file__).with_name("examples.jpg"), quality=80, subsampling=0, optimize=True)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
