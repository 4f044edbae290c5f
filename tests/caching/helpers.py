"""Files for the tests of a loader's cache, and ways to load them."""

import io
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image, PngImagePlugin, features

from dataloader.core.tally import Tally
from dataloader.core.tasks import Task
from dataloader.fusion.cached.access import CacheAccess
from dataloader.pixels.cache import make_cache
from dataloader.storage.descriptors import status_of
from dataloader.storage.folder import settled_stamp
from dataloader.workers.caching import caching
from dataloader.workers.stand_ins import OF_OPENCV
from tests.fusion.pillow_calls import damaged
from tests.images import noise

# These are the formats with some modes that they can be saved in, and their options.
FORMATS = {
    "JPEG": (["RGB", "RGB", "L", "CMYK"], [{}, {"progressive": True}, {"subsampling": 0}]),
    "PNG": (["RGB", "L", "RGBA", "LA", "P", "1", "I;16"], [{}]),
    "WEBP": (["RGB", "RGBA"], [{}, {"lossless": True}]),
    "GIF": (["P", "L"], [{}, {"transparency": 3}]),
    "TIFF": (["RGB", "L", "P", "F", "CMYK"], [{"compression": "tiff_lzw"}, {}]),
    "MPO": (["RGB"], [{}]),
    "JPEG2000": (["RGB", "L"], [{}]),
    "TGA": (["RGB", "RGBA", "P"], [{"rle": True}]),
    "PCX": (["RGB", "P"], [{}]),
    "BMP": (["RGB"], [{}]),
}
if "avif" in features.modules and features.check("avif"):
    FORMATS["AVIF"] = (["RGB", "RGBA"], [{"speed": 10}])
_WITH_FRAMES = ("PNG", "GIF", "TIFF", "WEBP")


def random_file(rng, formats=tuple(FORMATS), always_sound=()):
    """A file with any metadata, which is damaged one time in four."""
    format = rng.choice(formats)
    modes, choices = FORMATS[format]
    size = rng.randint(34, 80), rng.randint(34, 60)
    mode = rng.choice(modes)
    # Older Pillows make 16 bits only from grey.
    image = noise(*size, "L" if mode == "I;16" else mode, rng.randrange(99)).convert(mode)
    options = dict(rng.choice(choices))
    if rng.random() < 0.3:
        options["exif"] = exif_with(rng.randint(1, 8))
    if format == "PNG" and rng.random() < 0.4:
        options["pnginfo"] = texts = PngImagePlugin.PngInfo()
        texts.add_itxt("title", "n\u00f8ise")
        texts.add(b"tEXt", b"late\0text", after_idat=True)
        texts.add(rng.choice([b"prIv", b"iTXt"]), b"later\0\0\0\0\0text", after_idat=True)
    if format == "PNG" and image.mode in ("L", "P") and rng.random() < 0.3:
        options["transparency"] = 0
    if format == "MPO" or (format in _WITH_FRAMES and rng.random() < 0.2):
        options.update(save_all=True, append_images=[image.rotate(180)])
    data = encoded(image, format, **options)
    return damaged(data, rng) if rng.random() < 0.25 and format not in always_sound else data


def exif_with(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def settled(*paths):
    """A file that has changed within the last tick of the clock is not cached."""
    while not all(settled_stamp(status_of(path)) for path in paths):
        time.sleep(0.005)
    return list(map(str, paths))


def write_photos(folder, count=8, size=(96, 64), suffix="jpg", mode="RGB", **options):
    paths = [folder / f"{number}.{suffix}" for number in range(count)]
    for number, path in enumerate(paths):
        noise(*size, mode, seed=number).save(path, **options)
    return settled(*paths)


def new_access(folder):
    return CacheAccess(make_cache(folder, None, "/test", 1000), is_stream=False)


@contextmanager
def in_a_batch(access):
    """This is how a worker loads. It gives the batch's counts."""
    task = Task([], seed=0, seed_age=0, position=0, is_first_pass=True)
    with Tally() as tally, caching(access, task, runs_users_code=True), OF_OPENCV:
        yield tally.images


class Reading:
    """A user's dataset, whose function does all the work."""

    def __init__(self, sources, read):
        self.sources = sources
        self.read = read

    def __len__(self):
        return len(self.sources)

    def __getitem__(self, index):
        return self.read(self.sources[index])


def pixels_of(source):
    with Image.open(source) as image:
        return np.array(image.convert("RGB"))


def epoch(loader):
    """Return the samples' bytes, and the share of hits."""
    found = [np.asarray(sample).tobytes() for batch in loader for sample in batch]
    return found, loader.stats().cached_share


def without_cache(dataset):
    return [np.asarray(dataset[index]).tobytes() for index in range(len(dataset))]
