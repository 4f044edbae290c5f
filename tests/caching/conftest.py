import pytest
from PIL import Image

from dataloader.core.extension import native
from dataloader.core.stand_ins import is_stand_in, original_of
from dataloader.fusion.lazy.image import pillows_methods
from dataloader.workers import caching


@pytest.fixture(autouse=True)
def built(needs):
    needs(hasattr(native, "find_records"), "the C extension")


@pytest.fixture(autouse=True, scope="module")
def pillow_as_it_was():
    """A cache without workers leaves stand-ins in this process, which other tests must not meet."""
    yield
    classes = [Image.Image]
    for kind in classes:
        classes += type.__subclasses__(kind)
        for name, member in list(vars(kind).items()):
            if is_stand_in(member):
                setattr(kind, name, original_of(member))
    if "_im" in vars(Image.Image):
        del Image.Image._im
    vars(pillows_methods).clear()
    caching._stand_in_for_pillow.cache_clear()
