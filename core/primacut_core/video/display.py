"""The geometry from a decoded frame to the displayed image: crop, pixel aspect, orientation."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Self

import av
import numpy as np
from PIL import Image

# By the signs of the display matrix's a, b, c and d.
ORIENTATIONS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
AXIS_SWAPS = tuple(orientation for (a, *_), orientation in ORIENTATIONS.items() if a == 0)


class Crop(NamedTuple):
    """The pixels to remove from each edge of the decoded frame."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass(frozen=True)
class DisplayTransform:
    """Fixed by the first frame, so that all masks have one size even if the stream's changes."""

    shape: tuple[int, int]
    """The displayed (height, width)."""
    coded_shape: tuple[int, int]
    """The first decoded frame's (height, width)."""
    crop: Crop | None
    orientation: Image.Transpose | None

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, stream: av.VideoStream) -> Self:
        stream_side_data = stream.cctx.coded_side_data
        side_data: Any = frame.side_data.get("DISPLAYMATRIX")
        orientation = _parse_orientation(side_data or stream_side_data.get("display_matrix"))
        crop = _parse_crop(stream_side_data.get("frame_cropping"), frame.height, frame.width)
        top, bottom, left, right = crop or (0, 0, 0, 0)
        pixel_aspect = Fraction((stream.sample_aspect_ratio or 1) * 1)
        height = frame.height - top - bottom
        width = max(round((frame.width - left - right) * pixel_aspect), 1)
        shape = (width, height) if orientation in AXIS_SWAPS else (height, width)
        return cls(shape, (frame.height, frame.width), crop, orientation)

    @property
    def swaps_axes(self) -> bool:
        return self.orientation in AXIS_SWAPS


def _parse_orientation(display_matrix: Any) -> Image.Transpose | None:
    if not display_matrix:
        return None
    matrix = np.frombuffer(display_matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = np.rint(matrix / max(np.abs(matrix).max(), 1)).astype(int).tolist()
    return ORIENTATIONS.get((a, b, c, d))


def _parse_crop(side_data: bytes | None, height: int, width: int) -> Crop | None:
    crop = Crop(*struct.unpack_from("<4I", side_data or bytes(16)))
    visible_height, visible_width = height - crop.top - crop.bottom, width - crop.left - crop.right
    # Broadcast cameras tag their raster's nominal clean aperture. The margin holds valid pixels,
    # and masks must align with the full raster.
    is_clean_aperture = (height, visible_height) in ((1080, 1062), (720, 702)) or (
        width == 720 and 702 <= visible_width <= 704 and height in (480, 486, 576)
    )
    is_valid = any(crop) and visible_height > 0 and visible_width > 0
    return crop if is_valid and not is_clean_aperture else None
