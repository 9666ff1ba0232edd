"""Make docs/fruit.jpg from the tutorial's first run: python docs/make_picture.py runs/first new_photos"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import lcl_torch
from lcl_torch.outputs.annotated import Box, read_annotated
from lcl_torch.outputs.drawing import draw_boxes
from lcl_torch.outputs.folder import image_root

EACH, SIDE, GAP, HEADING = 2, 200, 6, 30
FACES = ("04db5eb5de9c9740", "070ab0993ad2adb8", "09accc6e6ee05bdc")  # photos in which a person could be recognised


def first_of_each(folder: Path) -> list[Path]:
    """The first photos of each class are shown, whatever was found in them."""
    classes = ([file for file in own.iterdir() if not file.name.startswith(FACES)] for own in sorted(folder.iterdir()))
    return [file for files in classes for file in sorted(files)[:EACH]]


def main(run: Path, new_photos: Path) -> None:
    root, new = image_root(run), first_of_each(new_photos)
    trained = read_annotated(run / "boxes.json", root)
    learned = {image.source: image.boxes for image in trained.images}
    detections = [
        list(map(Box, found.class_ids.tolist(), found.boxes.tolist(), found.scores.tolist()))
        for found in lcl_torch.load(run).predict(new)
    ]
    rows = {
        "Training photos: only their tags were given": [(file, learned[file]) for file in first_of_each(root)],
        "New photos: what the trained detector finds": list(zip(new, detections, strict=True)),
    }
    sheet = Image.new("RGB", (len(new) * (SIDE + GAP) + GAP, len(rows) * (HEADING + SIDE) + GAP), "white")
    for row, (heading, images) in enumerate(rows.items()):
        top = row * (HEADING + SIDE) + HEADING
        ImageDraw.Draw(sheet).text((GAP, top - GAP), heading, "#1b2230", ImageFont.load_default(18), anchor="ld")
        for column, (file, boxes) in enumerate(images):
            picture = Image.open(file)
            scale = SIDE / np.tile(picture.size, 2)
            scaled = [box._replace(xyxy=(box.xyxy * scale).tolist()) for box in boxes]
            drawn = draw_boxes(picture.resize((SIDE, SIDE)), scaled, trained.classes)
            sheet.paste(drawn, (GAP + column * (SIDE + GAP), top))
    sheet.save(Path(__file__).with_name("fruit.jpg"), quality=80, subsampling=0, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
