"""Turning a photo upright, as its EXIF orientation says."""

from PIL import ExifTags, Image

# Pillow looks for an orientation under these keys. Asking it costs more than looking first.
_ORIENTATION_SOURCES = frozenset({"exif", "Raw profile type exif", "XML:com.adobe.xmp", "xmp"})
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)  # With these orientations, an image lies on its side.


def turned_upright(image: Image.Image, original: Image.Image) -> Image.Image:
    """Turn the image as the metadata of `original` says."""
    # ImageOps.exif_transpose would write all tags again, and fail on any odd one.
    turn = turn_of(original)
    if turn is not None:
        image = image.transpose(turn)
        # With the orientation left in, a user's own correction would turn it again.
        image.info = {k: v for k, v in image.info.items() if k not in _ORIENTATION_SOURCES}
    return image


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an image that stays as it is stored."""
    if _ORIENTATION_SOURCES.isdisjoint(image.info):
        return 1
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(found) if found in _TURNS else 1
    except Exception:  # The pixels are sound, and viewers show them as stored.
        return 1


def turn_of(image: Image.Image) -> Image.Transpose | None:
    return _TURNS.get(orientation_of(image))
