"""Generate two sets on which the obvious object is the wrong answer, in VOC's layout.

    python -m benchmarks.hard_sets DIR

`DIR/flaws` shows one machined part: 30 images with a scratch, anywhere on it, and 300 good ones.
`DIR/cameras` shows fixed sites: 80% of the frames are empty, one class is 50 times as common as the
other, and the `val` split comes from other sites.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from lcl_torch.data.demo import Scene, draw_clutter, draw_sprite, write_split
from lcl_torch.runtime.seeds import numpy_rng

PART_SIDE = 448


def part(rng: np.random.Generator, faulty: bool) -> Scene:
    brushed = rng.normal(0, 4, (PART_SIDE, 1)) + rng.normal(0, 3, (PART_SIDE, PART_SIDE))
    picture = Image.fromarray((rng.uniform(150, 175) + brushed).astype(np.uint8)).convert("RGB")
    pen, (x, y) = ImageDraw.Draw(picture), rng.normal(PART_SIDE / 2, 4, 2)
    pen.ellipse([x - 330, y - 330, x + 330, y + 330], outline=(35, 35, 40), width=115)
    holes = [(x + 130 * np.cos(angle), y + 130 * np.sin(angle), 16) for angle in np.arange(6) * np.pi / 3]
    for across, down, radius in [(x, y, 50), *holes]:
        pen.circle((across, down), radius, fill=(35, 35, 40), outline=(215, 215, 215), width=3)
    if not faulty:
        return picture.filter(ImageFilter.GaussianBlur(0.6)), []
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(80, 195)
    stroke = rng.uniform(30, 60, 2) * rng.choice([-1, 1], 2)
    points = np.linspace(-0.5, 0.5, 7)[:, None] * stroke + rng.normal(0, 3, (7, 2))
    points = (points + np.array([x + distance * np.cos(angle), y + distance * np.sin(angle)])).clip(2, PART_SIDE - 3)
    pen.line(points.ravel().tolist(), (85, 70, 60), 3)
    box = np.concatenate([points.min(axis=0) - 2, points.max(axis=0) + 2]).astype(int).tolist()
    return picture.filter(ImageFilter.GaussianBlur(0.6)), [("scratch", box)]


def frame(rng: np.random.Generator, site: int, name: str | None) -> Scene:
    picture = ImageEnhance.Brightness(draw_clutter(numpy_rng("site", site))).enhance(rng.uniform(0.7, 1.2))
    if name is None:
        return picture, []
    sprite = draw_sprite(name, int(rng.uniform(45, 110)), rng)
    left, top = int(rng.integers(picture.width - sprite.width)), int(rng.integers(picture.height - sprite.height))
    picture.paste(sprite, (left, top), sprite)
    return picture, [(name, [left, top, left + sprite.width, top + sprite.height])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, rng = parser.parse_args().folder, numpy_rng("hard sets")
    write_split(folder / "flaws", "train", (part(rng, number < 30) for number in range(330)))
    for split, sites, counts in (("train", range(8), (100, 2, 408)), ("val", range(8, 12), (25, 10, 140))):
        names = [name for name, count in zip(("ball", "kite", None), counts, strict=True) for _ in range(count)]
        # Animals favour some sites, so the site alone says something about the tag.
        places = [int(rng.choice(sites[: len(sites) // 2] if name and rng.random() < 0.7 else sites)) for name in names]
        write_split(folder / "cameras", split, (frame(rng, *shot) for shot in zip(places, names, strict=True)))


if __name__ == "__main__":
    main()
