"""python shapes.py FOLDER: writes images of one shape each into class folders, for Keel to train a backbone on."""

import random
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

CLASSES = ("ellipse", "rectangle", "triangle")


class Scene(NamedTuple):
    image: Image.Image
    labels: list[int]
    masks: list[Image.Image]


def draw_scene(rng: random.Random, height: int, width: int, count: int) -> Scene:
    """Bright shapes side by side on a dark ground."""
    ground = tuple(rng.randrange(80) for _ in range(3))
    scene, cell = Scene(Image.new("RGB", (width, height), ground), [], []), width // count
    for place in range(count):
        label, across, down = rng.randrange(len(CLASSES)), rng.randrange(16, min(cell, 40)), rng.randrange(16, 40)
        left, top = place * cell + rng.randrange(cell - across), rng.randrange(height - down)
        right, bottom = left + across, top + down
        mask = Image.new("1", (width, height))
        pen = ImageDraw.Draw(mask)
        if CLASSES[label] == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], fill=1)
        else:
            getattr(pen, CLASSES[label])((left, top, right, bottom), fill=1)
        scene.image.paste(tuple(rng.randrange(128, 256) for _ in range(3)), mask=mask)
        scene.labels.append(label)
        scene.masks.append(mask)
    return scene


def write_class_folders(root: Path, images: int = 512) -> None:
    rng = random.Random(0)
    for index in range(images):
        image, (label,), _ = draw_scene(rng, 48, 48, 1)
        folder = root / ("val" if index % 8 == 0 else "train") / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")


if __name__ == "__main__":
    write_class_folders(Path(sys.argv[1]))
