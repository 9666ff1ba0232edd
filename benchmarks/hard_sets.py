"""Generate three sets on which the obvious object is the wrong answer, in VOC's layout.

    python -m benchmarks.hard_sets DIR

`DIR/flaws` shows one machined part: 30 images with a scratch, anywhere on it, and 300 good ones.
`DIR/cameras` shows fixed sites: 80% of the frames are empty, one class is 50 times as common as the
other, and the `val` split comes from other sites.
`DIR/panels`, for `tile=`, shows a drilled panel of 2000 pixels: 20 images with a flaw of about 20 pixels,
every fifth at the image's edge, and 20 good ones. All have dust, which is no flaw. `val` has 6 and 2 more.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from lcl_torch.data.demo import Scene, draw_clutter, draw_sprite, write_split
from lcl_torch.runtime.seeds import numpy_rng

PART_SIDE, PANEL_SIDE, FLAW_SIDE = 448, 2000, 20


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


def panel(rng: np.random.Generator, faulty: bool, at_edge: bool) -> Scene:
    light = Image.fromarray(rng.uniform(135, 180, (3, 3)).astype(np.float32)).resize((PANEL_SIDE,) * 2)
    brushed = rng.normal(0, 4, (PANEL_SIDE, 1)) + rng.normal(0, 3, (PANEL_SIDE, PANEL_SIDE))
    picture = Image.fromarray((np.asarray(light) + brushed).astype(np.uint8)).convert("RGB")
    pen, layout, shift = ImageDraw.Draw(picture), numpy_rng("panel"), rng.normal(0, 15, 2)
    for number in range(90):
        (x, y), length = layout.uniform(0, PANEL_SIDE, 2) + shift, layout.uniform(20, 130)
        if number % 3 == 0:
            pen.circle((x, y), length / 2, fill=(35, 35, 40), outline=(215, 215, 215), width=3)
        elif number % 3 == 1:
            pen.rounded_rectangle([x, y, x + 2 * length, y + 26], 13, fill=(70, 75, 85), outline=(205, 205, 205))
        else:
            pen.text((x, y), f"P{number}", (240, 240, 240), font_size=30)
    for x, y in rng.uniform(0, PANEL_SIDE, (25, 2)):
        pen.circle((x, y), rng.uniform(0.5, 1.5), fill=(int(rng.uniform(90, 220)),) * 3)
    objects = []
    if faulty:
        mark = flaw(rng)
        room = PANEL_SIDE - np.array(mark.size)
        corner = rng.integers(room + 1)
        if at_edge:
            axis = rng.integers(2)
            corner[axis] = room[axis] * rng.integers(2)
        left, top = corner.tolist()
        picture.paste(mark, (left, top), mark)
        objects.append(("flaw", [left, top, left + mark.width, top + mark.height]))
    return picture.filter(ImageFilter.GaussianBlur(0.6)), objects


def flaw(rng: np.random.Generator) -> Image.Image:
    """A crack, a spot of rust or a bright chip, on a transparent ground."""
    mark, kind = Image.new("RGBA", (2 * FLAW_SIDE,) * 2), rng.integers(3)
    if kind == 0:
        points = np.linspace(-0.5, 0.5, 5)[:, None] * rng.uniform(0.8, 1, 2) * [1, rng.choice([-1, 1])]
        points = FLAW_SIDE * (1 + points) + rng.normal(0, 1.5, (5, 2))
        ImageDraw.Draw(mark).line(points.ravel().tolist(), (75, 65, 60, 255), 3)
    else:
        angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
        points = FLAW_SIDE * (1 + rng.uniform(0.35, 0.65, (9, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1))
        ImageDraw.Draw(mark).polygon(points.ravel().tolist(), (125, 85, 55, 190) if kind == 1 else (225, 225, 220, 220))
    return mark.crop(mark.getbbox())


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
    for split, faulty, good in (("train", 20, 20), ("val", 6, 2)):
        write_split(folder / "panels", split, (panel(rng, n < faulty, n % 5 == 0) for n in range(faulty + good)))


if __name__ == "__main__":
    main()
