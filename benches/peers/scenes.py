"""Draws test material for the shapes model: a crowded picture, and clips whose shapes cross and hide.

python scenes.py FOLDER SEED     writes FOLDER/crowd.png and its annotations, FOLDER/crowd.json
"""

import json
import math
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

NAMES = ["triangle", "circle", "square"]
COLOURS = [(230, 60, 50), (15, 160, 90), (35, 70, 220), (245, 210, 40)]
PAPER = (235, 235, 225)
OVERSAMPLING = 2
RATE = 25

Box = tuple[float, float, float, float]


@dataclass
class Shape:
    kind: str
    colour: tuple[int, int, int]
    side: float
    x: float
    y: float

    def box(self) -> Box:
        return self.x, self.y, self.x + self.side, self.y + self.side


def render(size: tuple[int, int], shapes: list[Shape]) -> Image.Image:
    picture = Image.new("RGB", (OVERSAMPLING * size[0], OVERSAMPLING * size[1]), PAPER)
    pen = ImageDraw.Draw(picture)
    for shape in shapes:
        x0, y0, x1, y1 = (OVERSAMPLING * edge for edge in shape.box())
        if shape.kind == "triangle":
            pen.polygon([((x0 + x1) / 2, y0), (x1 - 1, y1 - 1), (x0, y1 - 1)], fill=shape.colour)
        else:
            (pen.ellipse if shape.kind == "circle" else pen.rectangle)([x0, y0, x1 - 1, y1 - 1], fill=shape.colour)
    return picture.reduce(OVERSAMPLING)


def crowd(folder: Path, rng: random.Random) -> None:
    """108 shapes of 26 to 44 pixels, anywhere in 2048x1536 but not on each other."""
    shapes: list[Shape] = []
    while len(shapes) < 108:
        side = rng.uniform(26, 44)
        x, y = rng.uniform(0, 2048 - side), rng.uniform(0, 1536 - side)
        if all(max(abs(x - other.x), abs(y - other.y)) > 48 for other in shapes):
            shapes.append(Shape(rng.choice(NAMES), rng.choice(COLOURS), side, x, y))
    folder.mkdir(parents=True, exist_ok=True)
    render((2048, 1536), shapes).save(folder / "crowd.png")
    annotations = [
        {"id": number, "image_id": 1, "category_id": NAMES.index(it.kind) + 1, "bbox": [it.x, it.y, it.side, it.side]}
        | {"area": it.side**2, "iscrowd": 0}
        for number, it in enumerate(shapes, 1)
    ]
    dataset = {
        "images": [{"id": 1, "file_name": "crowd.png", "width": 2048, "height": 1536}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)],
        "annotations": annotations,
    }
    (folder / "crowd.json").write_text(json.dumps(dataset))


def clip(
    path: Path, size: tuple[int, int], frames: int, speed: float, rng: random.Random, gaps: bool = True
) -> list[dict[int, Box]]:
    """Four shapes on curved paths, at up to `speed` widths a second. Returns each frame's visible boxes by id."""
    width, height = size
    shapes = [Shape(rng.choice(NAMES), colour, rng.uniform(0.2, 0.28) * width, 0, 0) for colour in COLOURS]
    waves = [[(rng.uniform(0.4, 1) * 2 * speed, rng.uniform(0, 2 * math.pi)) for _ in "xy"] for _ in shapes]
    # Each shape vanishes for 0.2 to 0.8 s, about every four seconds.
    starts = [[rng.randrange(frames) for _ in range(gaps * frames // 100)] for _ in shapes]
    hidden = [{start + i for start in own for i in range(rng.randint(5, 20))} for own in starts]
    source = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {RATE} -i - -pix_fmt yuv420p".split()
    encoder = subprocess.Popen(["ffmpeg", *source, "-preset", "veryfast", path], stdin=subprocess.PIPE)
    assert encoder.stdin
    truth = []
    for frame in range(frames):
        for shape, wave in zip(shapes, waves):
            across, down = (0.5 + 0.5 * math.sin(pace * frame / RATE + phase) for pace, phase in wave)
            shape.x, shape.y = across * (width - shape.side), down * (height - shape.side)
        visible = {number: shape for number, shape in enumerate(shapes) if frame not in hidden[number]}
        encoder.stdin.write(render(size, list(visible.values())).tobytes())
        truth.append({number: shape.box() for number, shape in visible.items()})
    encoder.stdin.close()
    assert encoder.wait() == 0
    return truth


if __name__ == "__main__":
    crowd(Path(sys.argv[1]), random.Random(int(sys.argv[2])))
