"""A generated data set: textured objects in clutter, with ground truth for scoring. It is written as VOC."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from lcl_torch.data.listing import Listing
from lcl_torch.data.readers import DataSource
from lcl_torch.errors import require_at_least
from lcl_torch.runtime.cache import cache_folder
from lcl_torch.runtime.seeds import key_of, numpy_rng

VERSION = 1  # raise it when the pictures change
WIDTH, HEIGHT = 320, 240
CLASSES = ("ball", "crate", "kite", "star")
EMPTY_EVERY = 10  # one image in this many shows no class

Scene = tuple[Image.Image, list[tuple[str, list[int]]]]  # a picture, and each object's class and box


@dataclass(frozen=True)
class DemoSource:
    """The settings of `data=demo`."""

    train_images: int
    val_images: int
    split: str | None = None

    def __post_init__(self) -> None:
        require_at_least(1, "data", self, "train_images", "val_images")

    def read(self, default_split: str) -> Listing:
        home = cache_folder("auto")
        assert home
        folder = home / f"demo-{key_of(VERSION, self.train_images, self.val_images)[:8]}"
        if not folder.exists():
            home.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=home))
            write_demo(scratch, {"train": self.train_images, "val": self.val_images})
            try:
                scratch.rename(folder)
            except OSError:  # another run was quicker
                shutil.rmtree(scratch)
        return DataSource(str(folder), split=self.split).read(default_split)


def write_demo(folder: Path, counts: dict[str, int]) -> None:
    """Draw this many images for each split."""
    for split, count in counts.items():
        firsts = (None if n % EMPTY_EVERY == EMPTY_EVERY - 1 else CLASSES[n % len(CLASSES)] for n in range(count))
        scenes = (draw_scene(numpy_rng("demo", f"{split}_{n:04}"), first) for n, first in enumerate(firsts))
        write_split(folder, split, scenes)


def write_split(folder: Path, split: str, scenes: Iterable[Scene]) -> None:
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    stems = []
    for number, (picture, objects) in enumerate(scenes):
        stems.append(f"{split}_{number:04}")
        picture.save(folder / "JPEGImages" / f"{stems[-1]}.jpg", quality=92)
        nodes = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for name, (left, top, right, bottom) in objects
        )
        (folder / "Annotations" / f"{stems[-1]}.xml").write_text(f"<annotation>{nodes}</annotation>")
    (folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(stems))


def draw_scene(rng: np.random.Generator, first: str | None) -> Scene:
    """Clutter with up to three objects, the first of the given class, and their boxes."""
    picture, objects = draw_clutter(rng), list[tuple[str, list[int]]]()
    names = [first, *map(str, rng.choice(CLASSES, rng.choice(3, p=[0.55, 0.3, 0.15])))] if first else []
    for name in names:
        sprite = draw_sprite(name, int(rng.uniform(80, 150 if len(names) == 1 else 110)), rng)
        for _ in range(20):
            left, top = int(rng.integers(WIDTH - sprite.width)), int(rng.integers(HEIGHT - sprite.height))
            box = [left, top, left + sprite.width, top + sprite.height]
            if all(min(box[2], b[2]) < max(left, b[0]) or min(box[3], b[3]) < max(top, b[1]) for _, b in objects):
                picture.paste(sprite, (left, top), sprite)
                objects.append((name, box))
                break
    return picture, objects


def draw_clutter(rng: np.random.Generator) -> Image.Image:
    tones = rng.integers(90, 170, (3, 4, 1)) + rng.integers(-25, 25, (3, 4, 3))
    picture = Image.fromarray(tones.astype(np.uint8)).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture, "RGBA")
    for _ in range(45):
        x, y = rng.uniform((0, 0), (WIDTH, HEIGHT))
        width, height = rng.uniform(6, 45, 2)
        colour = (*rng.integers(40, 220, 3).tolist(), 130)
        if rng.random() < 0.5:
            pen.line([x, y, x + rng.normal(0, 50), y + rng.normal(0, 50)], colour, int(rng.integers(1, 4)))
        else:
            (pen.ellipse if rng.random() < 0.5 else pen.rectangle)([x, y, x + width, y + height], colour)
    return picture.filter(ImageFilter.GaussianBlur(0.8))


def draw_sprite(name: str, side: int, rng: np.random.Generator) -> Image.Image:
    """An object with a shape and a texture of its own, turned a little and cropped to what is opaque."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    radius, angle, beat = np.hypot(x, y), np.arctan2(y, x), rng.uniform(11, 15)
    inside, pattern, colours = {
        "ball": (radius < 0.95, np.cos(beat * x) + np.cos(beat * y) > 0.9, [(205, 40, 40), (250, 245, 240)]),
        "crate": (
            np.maximum(abs(x), abs(y)) < 0.8,
            np.sin(beat * x) * np.sin(beat * y) > 0,
            [(95, 55, 20), (225, 180, 110)],
        ),
        "kite": (abs(x) / 0.85 + abs(y) < 1, np.sin(1.4 * beat * y) > 0, [(25, 70, 200), (170, 230, 250)]),
        "star": (
            radius < 0.75 + 0.25 * np.cos(5 * angle),
            np.sin(2 * beat * radius) > 0,
            [(250, 215, 30), (40, 120, 50)],
        ),
    }[name]
    shaded = (np.array(colours) + rng.normal(0, 12, (2, 3)))[pattern.astype(int)] * (1 - 0.15 * (x + y))[..., None]
    pixels = np.dstack([shaded.clip(0, 255), inside * 255]).astype(np.uint8)
    sprite = Image.fromarray(pixels).rotate(rng.uniform(-25, 25), Image.Resampling.BICUBIC, expand=True)
    return sprite.crop(sprite.getbbox())
