"""Draws photos of one shape each, with their masks, boxes and captions, for the other examples."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = ["red", "green", "blue", "yellow"]


def draw_shapes(folder, count=240):
    """Write photos/COLOUR/*.jpg, masks.csv, boxes.csv and captions.jsonl, and return the folder."""
    folder, rng = Path(folder), random.Random(0)
    masks, boxes, captions = ["image,mask"], ["image,xmin,ymin,xmax,ymax,class"], []
    for name in ("masks", *(f"photos/{colour}" for colour in COLOURS)):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        colour, side = COLOURS[number % len(COLOURS)], rng.randint(40, 70)
        x, y = rng.randint(0, 127 - side), rng.randint(0, 95 - side)
        photo, mask = Image.new("RGB", (128, 96), "grey"), Image.new("L", (128, 96))
        ImageDraw.Draw(photo).ellipse((x, y, x + side, y + side), colour)
        ImageDraw.Draw(mask).ellipse((x, y, x + side, y + side), 1)
        photo.save(folder / (path := f"photos/{colour}/{number}.jpg"))
        mask.save(folder / f"masks/{number}.png")
        masks.append(f"{path},masks/{number}.png")
        boxes.append(f"{path},{x},{y},{x + side + 1},{y + side + 1},{colour}")
        captions.append(json.dumps({"image": path, "caption": f"a {colour} disc at {x}, {y}"}))
    for name, lines in {"masks.csv": masks, "boxes.csv": boxes, "captions.jsonl": captions}.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder
