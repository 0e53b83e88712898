"""What a method requires of a decoded frame."""

from typing import Any, Protocol

import numpy as np

# The most frames on either side of a chunk that any method reads.
OVERLAP_FRAME_COUNT = 6


class Frame(Protocol):
    @property
    def pts(self) -> int:
        """The presentation timestamp, which identifies the frame and increases strictly."""

    @property
    def time_seconds(self) -> float: ...

    @property
    def is_overlap(self) -> bool:
        """Whether it belongs to an adjacent chunk: it is read, but gets no mask."""

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width in display pixels."""

    @property
    def planes(self) -> Any:
        """The decoder's 8-bit 4:2:0 planes, or None if a matrix cannot convert them to RGB.

        A named tuple: `(y, u, v, yuv_to_rgb)` of NumPy arrays, or `(y, uv, yuv_to_rgb)` of DLPack
        exporters on a GPU. `yuv_to_rgb` is (3, 4), and multiplies `(y, u, v, 1)`.
        """

    @property
    def decoder_resize_threshold(self) -> float:
        """Above this scale, converting at full size is faster than letting FFmpeg resize."""

    def to_rgb(self, shape: tuple[int, int]) -> np.ndarray:
        """Return (height, width, 3) uint8, resized to `shape`. Thread-safe."""
