"""Make docs/demo.jpg from a run on the demo set.

lcl-train data=demo out=runs/demo detector.steps=400 detector.composites=100 detector.batch_size=8
python docs/make_demo_picture.py runs/demo
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import lcl_torch
from lcl_torch.outputs.annotated import Box, read_annotated
from lcl_torch.outputs.drawing import draw_boxes
from lcl_torch.outputs.folder import image_root

COLUMNS, WIDTH, HEIGHT, GAP, HEADING = 4, 240, 180, 6, 30


def main(run: Path) -> None:
    """The first images of each split are shown, whatever was found in them."""
    root = image_root(run)
    trained, detector = read_annotated(run / "boxes.json", root), lcl_torch.load(run)
    shown, classes = trained.images[:COLUMNS], trained.classes
    new = sorted(root.glob("JPEGImages/val_*.jpg"))[:COLUMNS]
    detections = [
        list(map(Box, map(classes.index, found.labels), found.boxes.tolist(), found.scores.tolist()))
        for found in detector.predict(new)
    ]
    rows = {
        "Training images: only their tags were given, and the boxes were found": [(i.source, i.boxes) for i in shown],
        "New images: what the trained detector finds": list(zip(new, detections, strict=True)),
    }
    sheet = Image.new("RGB", (COLUMNS * (WIDTH + GAP) + GAP, len(rows) * (HEADING + HEIGHT) + GAP), "white")
    for row, (heading, images) in enumerate(rows.items()):
        top = row * (HEADING + HEIGHT) + HEADING
        ImageDraw.Draw(sheet).text((GAP, top - GAP), heading, "#1b2230", ImageFont.load_default(16), anchor="ld")
        for column, (file, boxes) in enumerate(images):
            picture = Image.open(file)
            scale = WIDTH / picture.width
            scaled = [box._replace(xyxy=np.multiply(box.xyxy, scale).tolist()) for box in boxes]
            sheet.paste(
                draw_boxes(picture.resize((WIDTH, HEIGHT)), scaled, classes), (GAP + column * (WIDTH + GAP), top)
            )
    sheet.save(Path(__file__).with_name("demo.jpg"), quality=82, subsampling=0, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
