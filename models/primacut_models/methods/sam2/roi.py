"""Regions of interest in display pixels."""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np

# A crop is stretched to a square. SAM 2 was trained on video frames stretched by about this much.
MAX_ASPECT_RATIO = 1.8


class Roi(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> Self:
        """The whole of an image of (height, width, ...) `shape`."""
        return cls(0, 0, shape[1], shape[0])

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        """The bounding box of a bool `mask`; its area is 0 if `mask` is empty."""
        return cls(*cv2.boundingRect(mask.view(np.uint8)))

    @property
    def area(self) -> int:
        return self.width * self.height

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image`."""
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def contains_point(self, x: float, y: float) -> bool:
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height

    def add_context(self, shape: tuple[int, ...], scale: float, min_side_fraction: float) -> Roi:
        """Return this box enlarged by `scale`, and shifted to lie in an image of `shape`.

        No side is below `min_side_fraction` of the geometric mean of the image's sides.
        """
        min_side = max(
            min_side_fraction * math.sqrt(shape[0] * shape[1]),
            scale * max(self.width, self.height) / MAX_ASPECT_RATIO,
        )
        width = min(math.ceil(max(scale * self.width, min_side)), shape[1])
        height = min(math.ceil(max(scale * self.height, min_side)), shape[0])
        x = min(max(self.x + (self.width - width) // 2, 0), shape[1] - width)
        y = min(max(self.y + (self.height - height) // 2, 0), shape[0] - height)
        return Roi(x, y, width, height)

    def truncates_mask(self, mask: np.ndarray) -> bool:
        """Whether a full-size bool `mask` reaches an edge of this ROI that is not the image's."""
        local, (height, width) = self.crop(mask), mask.shape
        return bool(
            (self.x > 0 and local[:, 0].any())
            or (self.y > 0 and local[0].any())
            or (self.x + self.width < width and local[:, -1].any())
            or (self.y + self.height < height and local[-1].any())
        )

    def upsample_logits(self, logits: np.ndarray) -> np.ndarray:
        """Resize the network's square `logits` to (height, width)."""
        return cv2.resize(logits, (self.width, self.height))

    def build_mask(self, logits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Threshold this ROI's `logits` into a bool mask of the image's `shape`."""
        mask = np.zeros(shape[:2], bool)
        self.crop(mask)[:] = self.upsample_logits(logits) > 0
        return mask
