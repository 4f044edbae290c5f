"""What every dataset of image files does alike: decoding, transforming, and naming a bad image.

An image list, a set of shards and torchvision's `ImageFolder` each have a subclass, which says
where the files and labels are. The tuned path and `__getitem__` then use the same code.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from PIL import Image, UnidentifiedImageError

from dataloader.core.errors import ImageError, add_note
from dataloader.core.messages import Message
from dataloader.core.sizes import Size
from dataloader.fusion.cached.access import caching_with
from dataloader.fusion.sample import transform_image
from dataloader.pixels.cache import decode_with_cache
from dataloader.pixels.images import Pixels
from dataloader.pixels.modes import unclipped
from dataloader.pixels.pillow import decode, decode_as_stored
from dataloader.pixels.plan import Plan
from dataloader.storage.cache.cache import Cache
from dataloader.storage.source import Source
from dataloader.vision.labels import albumentations
from dataloader.vision.preprocessing.transform import Preprocess

_T = TypeVar("_T")


class ImageOrigin(NamedTuple):
    """Where an image is listed, for an error."""

    index_file: str
    line: int
    place: str  # This is the file and the line, in words.
    name: str


class ImageFiles:
    """A dataset of image files as it is at one moment. The methods take its keys."""

    source: Source
    transform: Any = None
    target_transform: Any = None
    has_labels = True
    has_spatial_labels = False  # If so, they are masks or boxes, and come from `followed_label`.
    extras: Sequence[str] = ()  # These name further columns of the samples.
    own_loading = False  # If so, `load_image` runs the user's code.
    is_in_memory = False  # If so, the images come from `held_pixels`, and have no files.
    exif = False
    on_white = False  # If not, an image's alpha is dropped.
    keeps_mode = False
    cache: Cache | None = None
    decoder_key = ""  # In a cache, this tells `load_for_kernel` from that of our own datasets.

    def paths(self, keys: Sequence[Any]) -> list[str]:
        raise NotImplementedError

    def held_pixels(self, keys: Sequence[Any]) -> list[Pixels] | None:
        """Return None if each image has to come from `read`."""
        raise NotImplementedError

    def stored_label(self, key: Any) -> Any:
        raise NotImplementedError

    def stored_labels(self, keys: Sequence[Any]) -> list[Any] | None:
        """Give the labels of keys that `paths` has accepted, if that is quicker and cannot fail."""
        return None

    def followed_label(self, key: Any, size: Size, plan: Plan) -> Any:
        """Give the mask or boxes of an image of this size, moved as its plan moves it."""
        raise NotImplementedError

    def extra(self, name: str, keys: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def origin(self, key: Any, path: str) -> ImageOrigin:
        raise NotImplementedError

    def forget(self, key: Any, path: str) -> None:
        """The file has failed, so a cache should not keep what was downloaded for it."""

    def explain(self, error: Exception, path: str) -> str | Message:
        if isinstance(error, UnidentifiedImageError):
            return "Pillow cannot identify it"
        return Message(f"{type(error).__name__}: ", error)

    def path(self, key: Any) -> str:
        (path,) = self.paths([key])
        return path

    def label(self, key: Any) -> Any:
        label = self.stored_label(key)
        return label if self.target_transform is None else self.target_transform(label)

    def labels(self, keys: Sequence[Any]) -> list[Any] | None:
        """Return None if each label has to come in its own sample's turn."""
        if not self.has_labels or self.target_transform is not None:
            return None
        return self.stored_labels(keys)

    def load_for_kernel(self, path: str, draft: Size | None) -> Image.Image:
        """Decode with Pillow, into mode L or RGB, for a caller that looks after the cache."""
        return decode(self.source, path, self.exif, draft, self.on_white)

    def load_image(self, path: str) -> Any:
        """Give what a transform of any kind gets."""
        return self.load_as_we_do(path)

    def load_as_we_do(self, path: str) -> Image.Image:
        if self.keeps_mode:
            return decode_as_stored(self.source, path, self.exif)
        image = self._load_with_cache(path, draft=None)
        return image if image.mode == "RGB" else image.convert("RGB")

    def transformed_image(self, key: Any) -> Any:
        """Make one sample's image, on the plain path."""
        transform = self.transform
        if type(transform) is not Preprocess:
            image = self.read(key, self.load_image)
            if transform is None:
                return image
            return self.blaming(key, albumentations.transform_alone, transform, image)
        if self.own_loading:
            return self.read(key, lambda path: transform(unclipped(self.load_image(path))))
        # A grey image stays grey, which saves `Preprocess` two thirds of its work.
        pipeline = transform._pipeline
        image = self.read(key, partial(self._load_with_cache, draft=pipeline.draft))
        array, _ = self.blaming(key, transform_image, pipeline, image)
        return array

    def read(self, key: Any, load: Callable[[str], _T], path: str | None = None) -> _T:
        """Load a sample's image, or its file at `path`, and name that in any error."""
        path = self.path(key) if path is None else path
        try:
            return load(path)
        except Exception as error:
            self.fail(key, path, error)
            raise

    def blaming(self, key: Any, transform: Callable[..., _T], *inputs: Any) -> _T:
        try:
            return transform(*inputs)
        except Exception as error:
            self.blame(key, error)
            raise

    def blame(self, key: Any, error: Exception) -> None:
        """Name the image in a transform's error, or raise another in its place.

        The user's own errors keep their type.
        """
        path = self.path(key)
        if type(self.transform) is Preprocess:
            self.fail(key, path, error)
        origin = self.origin(key, path)
        add_note(error, f"The image is {origin.name} ({origin.place}).")

    def fail(self, key: Any, path: str, error: Exception) -> None:
        """Raise an `ImageError` in place of the error from a file."""
        try:
            raise image_error(self.origin(key, path), self.explain(error, path)) from error
        finally:  # This comes last, because the explanation may read the file again.
            self.forget(key, path)

    def _load_with_cache(self, path: str, draft: Size | None) -> Image.Image:
        if self.cache is None:
            return decode(self.source, path, self.exif, draft, self.on_white)
        with caching_with(None):  # The loader's cache would hold the image a second time.
            return decode_with_cache(self.cache, self.source, path, self.exif, draft, self.on_white)


def image_error(origin: ImageOrigin, cause: str | Message) -> ImageError:
    return ImageError(
        Message(f"{origin.place}: cannot load {origin.name}: ", cause),
        index_file=origin.index_file,
        line=origin.line,
        path=origin.name,
    )
