"""When OpenCV's decoders have stand-ins."""

import sys
from contextlib import AbstractContextManager, nullcontext

from dataloader.core.spec import WorkerSpec
from dataloader.core.tally import image_counts
from dataloader.workers.stand_ins import OF_OPENCV

_NOTHING = nullcontext()


class OpenCvStandIns:
    """A dataset that holds one of the originals could tell the difference, and so gets none."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._holds_original: bool | None = None

    def block(self) -> AbstractContextManager[None]:
        """Load one batch inside this."""
        if "cv2" not in sys.modules:
            return _NOTHING
        if self._holds_original is None:
            self._holds_original = OF_OPENCV.is_held_by(self._spec.dataset, self._spec.collate_fn)
        if not self._holds_original:
            return OF_OPENCV
        image_counts().note("the dataset holds one of OpenCV's decoders, which is thus left alone")
        return _NOTHING
