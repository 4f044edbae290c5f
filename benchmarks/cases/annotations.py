"""Opening a COCO file of the size of train2017, against pycocotools."""

import gc
import json
import resource
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.harness import Stopwatch, Table, in_own_process, take_turns

IMAGES, BOXES = 118_000, 860_000


class Cost(NamedTuple):
    seconds: float
    kept: float
    peak: float
    boxes: int


def write_file(path, boxes, polygon_points):
    rng = np.random.default_rng(0)
    images = [
        {"id": 5 * n, "file_name": f"{5 * n:012}.jpg", "width": 640, "height": 480}
        for n in range(IMAGES)
    ]
    head = {"images": images, "categories": [{"id": n, "name": f"c{n}"} for n in range(1, 81)]}
    with open(path, "w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for number in range(boxes):
            values = rng.uniform(1, 240, 5 + 2 * polygon_points).round(2).tolist()
            annotation = {
                "id": number,
                "image_id": 5 * int(rng.integers(IMAGES)),
                "category_id": number % 80 + 1,
                "bbox": values[:4],
                "area": values[4],
                "iscrowd": int(number % 80 == 0),
            }
            if polygon_points:
                annotation["segmentation"] = [values[5:]]
            file.write(", " * bool(number) + json.dumps(annotation))
        file.write("]}")


def open_file(reader, path):
    from pycocotools.coco import COCO

    from dataloader import read_index

    before = psutil.Process().memory_info().rss
    watch = Stopwatch()
    opened = COCO(path) if reader == "pycocotools" else read_index(path, label="boxes")
    seconds = watch.seconds()
    gc.collect()
    kept = psutil.Process().memory_info().rss - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    if reader == "pycocotools":
        boxes = len(opened.anns)
    else:
        boxes = len(opened.targets.labels) + len(opened.targets.ignored.labels)
    return Cost(seconds, kept / 2**20, peak / 2**20, boxes)


def run(settings):
    boxes = settings.rows or BOXES
    table = Table("File", "Reader", "Seconds", "MiB kept", "MiB at the peak")
    for name, points in (("Boxes alone", 0), ("With polygons of 24 points", 24)):
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "instances.json"))
            write_file(path, boxes, points)
            readers = ("pycocotools", "read_index")
            contenders = {each: partial(in_own_process, open_file, each, path) for each in readers}
            costs = take_turns(contenders, settings.turns or 3)
        theirs, ours = costs.values()
        assert {cost.boxes for cost in theirs.values + ours.values} == {boxes}
        fields = Cost._fields[:3]
        for reader, cost in costs.items():
            table.row(name, reader, *(f"{cost.field(each).median:,.1f}" for each in fields))
        ratios = (ours.field(each).over(theirs.field(each)).median for each in fields)
        table.row(name, "Ratio", *(f"{ratio:.3f}" for ratio in ratios))
