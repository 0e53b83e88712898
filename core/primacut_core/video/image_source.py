"""What the sources that are decoded as still images have in common."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
from PIL import Image

from primacut_core.video.alpha import composite_over_gray
from primacut_core.video.chunks import PacketIndex

FRAMES_PER_SECOND = 24


@dataclass(frozen=True)
class ImageFrame:
    """Implements `source.Frame`."""

    load_image: Callable[[int], Image.Image]
    """Returns an RGB or RGBA image, possibly reduced to sides of at least the argument."""
    shape: tuple[int, int]
    may_have_alpha: bool
    background_level: int
    pts: int
    duration_pts: int = 1
    decoder_resize_threshold: float = 0.5
    is_corrupt: bool = False
    planes: None = None

    def to_rgb(self, shape: tuple[int, int] | None = None) -> np.ndarray:
        image = self._resize(shape)
        return composite_over_gray(image, self.background_level) if image.shape[2] == 4 else image

    def to_rgba(self, shape: tuple[int, int] | None = None) -> np.ndarray | None:
        if not self.may_have_alpha:
            return None
        image = self._resize(shape)
        return image if image.shape[2] == 4 and image[..., 3].min() < 255 else None

    def _resize(self, shape: tuple[int, int] | None) -> np.ndarray:
        height, width = shape or self.shape
        image = self.load_image(max(height, width))
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))


class ImageSource:
    """The part of `source.Source` that is the same for all images."""

    time_base = Fraction(1, FRAMES_PER_SECOND)
    frame_rate: Fraction | None = Fraction(FRAMES_PER_SECOND)
    first_pts = 0
    timecode: str | None = None
    skipped_file_names: Sequence[str] = ()

    def with_gpu_decoder(self, gpu: int) -> Self:  # noqa: ARG002
        return self

    def count_frames_before(self, pts: int, index: PacketIndex) -> int:
        return bisect_left(index.timestamps, pts)
