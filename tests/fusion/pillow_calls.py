"""Random files and random calls of Pillow, for comparing two kinds of image."""

import copy
import io
import pickle

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin

from tests.images import noise

PNG_MODES = ["L", "RGB", "L", "RGB", "P", "RGBA", "LA", "1", "I;16"]
MODES = ["RGB", "RGB", "RGB", "L", "L", "RGBA", "P", "1", "F", "HSV", "CMYK", "YCbCr", None, "?"]


def random_file(rng):
    """Mostly a JPEG or PNG file, with any metadata, and damaged two times out of five."""
    exif = Image.Exif()
    exif[274] = rng.randint(1, 8)
    options = rng.choice([{}, {}, {}, {"exif": exif}, {"icc_profile": b"x" * 99}, {"dpi": (9, 9)}])
    kind = rng.choice(["JPEG"] * 5 + ["PNG"] * 4 + ["TIFF", "MPO"])
    mode = rng.choice(PNG_MODES if kind == "PNG" else ["RGB", "RGB", "L"])
    image = noise(rng.randint(1, 90), rng.randint(1, 70), mode, seed=rng.randrange(99))
    if kind == "JPEG":
        image = image.convert("CMYK") if rng.random() < 0.05 else image
        options["progressive"] = rng.random() < 0.1
        options["restart_marker_blocks"] = rng.choice([0, 0, 2])
        options.update(quality=rng.choice([30, 90]), subsampling=rng.randrange(3))
    elif kind == "PNG" and rng.random() < 0.3:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_text("title", "noise")
        options["pnginfo"].add(b"tEXt", b"late\0text", after_idat=True)
    elif kind == "PNG" and mode in ("L", "P") and rng.random() < 0.3:
        options["transparency"] = 0
    if kind == "MPO" or (kind == "PNG" and rng.random() < 0.08):
        options.update(save_all=True, append_images=[image.rotate(180)])
    image.save(file := io.BytesIO(), kind, **options)
    return damaged(file.getvalue(), rng) if rng.random() < 0.4 else file.getvalue()


def damaged(data, rng):
    at = rng.choice([rng.randrange(len(data)), len(data) - rng.randint(1, min(len(data), 30))])
    marker = b"\xff" + bytes([rng.choice([0, 1, 0xC4, 0xD0, 0xD3, 0xD8, 0xD9, 0xDA, 0xE1, 0xFF])])
    head, tail = data[:at], data[at:]
    changes = [b"", tail[rng.randint(1, 40) :], rng.randbytes(1) + tail[1:], marker + tail]
    return head + rng.choice([*changes, marker + tail[2:], tail + rng.randbytes(9)])


def box(image, rng):
    left, top = rng.randint(-3, image.width), rng.randint(-3, image.height)
    corners = left, top, left + rng.randint(-1, 50), top + rng.randint(-1, 50)
    shifted = tuple(side + rng.choice([0.5, 0.2]) for side in corners)
    odd = [list(corners), tuple(map(np.int64, corners)), np.array(corners), corners[:3], None]
    return rng.choice([corners] * 8 + [shifted, rng.choice(odd)])


def size(rng):
    sides = rng.randint(1, 60), rng.randint(1, 60)
    return rng.choice([sides] * 9 + [rng.choice([list(sides), (0, 5), (-1, 5), (2.0, 3), 7])])


def resize(image, rng):
    filter = rng.choice([None, 0, 1, 2, 3, 4, 5, Image.Resampling.BILINEAR, 9])
    extra = rng.choice([{}] * 8 + [{"box": (0, 0, 1, 1)}, {"reducing_gap": 2.0}])
    return image.resize(rng.choice([size(rng)] * 9 + [image.size]), filter, **extra)


def point(image, rng):
    levels = list(rng.randbytes(256 * len(image.getbands())))
    odd = [levels[1:], [level * 1.5 - 9 for level in levels], bytes(levels), [None] * len(levels)]
    functions = [lambda level: level * 2, lambda level: level > 99, lambda level: level / 2]
    lut = rng.choice([levels, levels[:256] * len(image.getbands()), *functions, rng.choice(odd)])
    return image.point(lut, rng.choice([None] * 6 + ["1", "L"]))


def filtered(image, rng):
    radius = rng.choice([0, 1, 0.7, 2.5, 50, (1, 2), np.float64(1.2)])
    blurs = [ImageFilter.GaussianBlur(radius), ImageFilter.BoxBlur(radius)]
    others = [ImageFilter.SHARPEN, ImageFilter.GaussianBlur, ImageFilter.GaussianBlur(-1), None]
    return image.filter(rng.choice([*blurs, *blurs, ImageFilter.SMOOTH, rng.choice(others)]))


def transformed(image, rng):
    matrix = rng.choice([[rng.uniform(-2, 2) for _ in range(6)], (1, 0, 3, 0, 1, -2.5)])
    data = rng.choice([matrix] * 9 + [matrix[:4], [*matrix, 0, 0], None])
    colour = rng.choice([None, None, 0, 77, (1, 2, 3), (5, 5, 5), "red", (300, 0, 0), [1, 2, 3]])
    how = rng.choice([0] * 9 + [1, 2]), data, rng.choice([0, 2, 3, 1]), rng.choice([1, 1, 0])
    return image.transform(size(rng), *how, fillcolor=colour)


def saved(image, rng):
    format, options = rng.choice([("PNG", {}), ("JPEG", {}), ("JPEG", {"quality": "keep"})])
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def left_by_with(image, rng):
    with image:
        return image.convert("RGB") if rng.random() < 0.7 else None


def poked(image, rng):
    pixels = image.load()
    pixels[0, 0] = pixels[image.width - 1, image.height - 1]


def refilled(image, rng):
    if image.format != "TIFF":  # Pillow maps such a file, and would crash on writing to the map.
        image.frombytes(rng.randbytes(4 * image.width * image.height))


def grey(image):
    return Image.new("L", image.size, 99)


# These are the calls that a lazy image records. Each takes an image and a `random.Random`.
RECORDED = {
    "convert": lambda image, rng: image.convert(rng.choice(MODES)),
    "copy": lambda image, rng: image.copy(),
    "crop": lambda image, rng: image.crop(box(image, rng)),
    "resize": resize,
    "transpose": lambda image, rng: image.transpose(rng.choice([0, 0, 0, *range(8)])),
    "point": point,
    "filter": filtered,
    "transform": transformed,
}
PLAIN = """close entropy get_child_images get_flattened_data get_format_mimetype
    getbands getbbox getcolors getexif getextrema getpalette getprojection getxmp histogram load
    split tell tobitmap tobytes verify apply_transparency""".split()  # noqa: SIM905
WITH_ARGUMENTS = {
    "alpha_composite": lambda image, rng: [Image.new("RGBA", (3, 3), (9, 9, 9, 9))],
    "draft": lambda image, rng: [rng.choice(["RGB", "L", None]), (rng.randint(1, 40),) * 2],
    # With 16 bits, Pillow would return memory that it has not written.
    "effect_spread": lambda image, rng: [None if image.mode == "I;16" else 0],
    "getchannel": lambda image, rng: [rng.randrange(3)],
    "getpixel": lambda image, rng: [(rng.randrange(9), 0)],
    "paste": lambda image, rng: [rng.choice([7, image, grey(image)]), (0, 0, *image.size)],
    "putalpha": lambda image, rng: [rng.choice([9, grey(image)])],
    "putdata": lambda image, rng: [[1]],
    "putpalette": lambda image, rng: [rng.randbytes(768)],
    "putpixel": lambda image, rng: [(0, 0), 5],
    "quantize": lambda image, rng: [4],
    "reduce": lambda image, rng: [2],
    "remap_palette": lambda image, rng: [[1, 0]],
    "rotate": lambda image, rng: [
        rng.choice([0, 10, 90, 180]),
        rng.randrange(4),
        rng.random() < 0.5,
    ],
    "seek": lambda image, rng: [rng.randrange(2)],
    "thumbnail": lambda image, rng: [(rng.randint(1, 40),) * 2],
}


def method(name):
    arguments = WITH_ARGUMENTS.get(name, lambda image, rng: [])
    return lambda image, rng: getattr(image, name)(*arguments(image, rng))


OTHERS = {name: method(name) for name in (*PLAIN, *WITH_ARGUMENTS)} | {
    "save": saved,
    "frombytes": refilled,
    "getdata": lambda image, rng: list(image.getdata()),
    "getim": lambda image, rng: type(image.getim()),
    "im": lambda image, rng: image.im.size,
    "readonly": lambda image, rng: image.readonly,
    "with": left_by_with,
    "pixel access": poked,
    "equality": lambda image, rng: (image == image.copy(), image == grey(image)),
    "array": lambda image, rng: np.array(image),
    "arrow": lambda image, rng: type(image.copy().__arrow_c_array__()),
    "raw bytes": lambda image, rng: image.tobytes("raw", "BGR"),
    "pickle": lambda image, rng: pickle.loads(pickle.dumps(image)),
    "copy module": lambda image, rng: rng.choice([copy.copy, copy.deepcopy])(image),
    "info": lambda image, rng: image.info.update(rng.choice([{"a": 1}, {"transparency": 0}])),
    "text": lambda image, rng: dict(image.text),
    "draw": lambda image, rng: ImageDraw.Draw(image).line((0, 0, 9, 9), "white"),
    "pasted": lambda image, rng: (canvas := Image.new("RGB", (9, 9)), canvas.paste(image))[0],
    "blend": lambda image, rng: Image.blend(image, image.transpose(0), 0.3),
    "merge": lambda image, rng: Image.merge("RGB", [image.convert("L")] * 3),
    "chops": lambda image, rng: ImageChops.add(image, image),
    "enhance": lambda image, rng: ImageEnhance.Contrast(image).enhance(1.3),
    "expand": lambda image, rng: ImageOps.expand(image, 2),
    "fit": lambda image, rng: ImageOps.fit(image, (8, 8)),
    "upright": lambda image, rng: ImageOps.exif_transpose(image, in_place=rng.random() < 0.5),
}
