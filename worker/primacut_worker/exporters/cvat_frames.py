"""The names and the geometry of a video's frames in CVAT.

CVAT shows the decoded frame, rotated by the angle of its display matrix. Unlike a player, it
ignores mirroring, the pixel aspect ratio and container cropping.
"""

import cv2
import numpy as np
from PIL import Image
from PIL.Image import Transpose

from primacut_core.schemas.manifest import FrameEntry
from primacut_core.video.display import Crop
from primacut_core.video.file import VideoFile
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.file_names import format_image_stem

# Counterclockwise, as FFmpeg derives them from the first row of the display matrix.
CVAT_QUARTER_TURNS = {
    None: 0,
    Transpose.FLIP_TOP_BOTTOM: 0,
    Transpose.ROTATE_90: 1,
    Transpose.TRANSVERSE: 1,
    Transpose.ROTATE_180: 2,
    Transpose.FLIP_LEFT_RIGHT: 2,
    Transpose.ROTATE_270: 3,
    Transpose.TRANSPOSE: 3,
}
# Every other orientation is its own inverse.
INVERSES = {Transpose.ROTATE_90: Transpose.ROTATE_270, Transpose.ROTATE_270: Transpose.ROTATE_90}


def format_cvat_frame_name(entry: FrameEntry) -> str:
    return format_image_stem(entry, "frame_{:06d}")


class CvatFrameTransform:
    """Maps masks from display coordinates to CVAT's. Images are the same in both."""

    def __init__(self, context: ExportContext) -> None:
        self.shape = context.manifest.height, context.manifest.width
        """The (height, width) of CVAT's frames."""
        source = context.source
        self._display = source.display if isinstance(source, VideoFile) else None
        if self._display is not None:
            self._quarter_turns = CVAT_QUARTER_TURNS[self._display.orientation]
            height, width = self._display.coded_shape
            self.shape = (width, height) if self._quarter_turns % 2 else (height, width)

    def apply(self, labels: np.ndarray) -> np.ndarray:
        """Return (height, width) uint8 `labels` at `shape`."""
        if self._display is None:
            return labels
        if (orientation := self._display.orientation) is not None:
            inverse = INVERSES.get(orientation, orientation)
            labels = np.asarray(Image.fromarray(labels).transpose(inverse))
        top, bottom, left, right = self._display.crop or Crop(0, 0, 0, 0)
        height, width = self._display.coded_shape
        size = width - left - right, height - top - bottom
        labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        labels = np.pad(labels, ((top, bottom), (left, right)))
        return np.ascontiguousarray(np.rot90(labels, self._quarter_turns))
