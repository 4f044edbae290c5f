"""The size of an image, which lists and pixels both speak of."""

Size = tuple[int, int]  # This is (width, height), as in Pillow.
