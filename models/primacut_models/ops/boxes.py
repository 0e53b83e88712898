"""Bounding boxes in normalized coordinates, which are valid for an image at any resolution."""

from typing import NamedTuple, Self

import cv2
import numpy as np


class Box(NamedTuple):
    """Edges as fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        """Return the bounding box of a (height, width) bool mask."""
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        mask_height, mask_width = mask.shape
        return cls(
            x / mask_width, y / mask_height, (x + width) / mask_width, (y + height) / mask_height
        )

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def center(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def union(self, other: Box) -> Box:
        """Return the smallest box that contains both boxes."""
        lefts, tops, rights, bottoms = zip(self, other, strict=True)
        return Box(min(lefts), min(tops), max(rights), max(bottoms))

    def intersection_area(self, other: Box) -> float:
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(width, 0.0) * max(height, 0.0)

    def interpolate(self, other: Box, fraction: float) -> Box:
        """Interpolate linearly from this box (`fraction` 0) to `other` (`fraction` 1)."""
        return Box(*(a + (b - a) * fraction for a, b in zip(self, other, strict=True)))

    def to_parent(self, roi: Box) -> Box:
        """Convert from the coordinates of `roi` to those of the image that contains `roi`."""
        sizes, origins = (roi.width, roi.height) * 2, roi[:2] * 2
        return Box(*(o + edge * s for edge, s, o in zip(self, sizes, origins, strict=True)))

    def to_local(self, roi: Box) -> Box:
        """Invert `to_parent`, and clip the result to `roi`."""
        sizes, origins = (roi.width, roi.height) * 2, roi[:2] * 2
        edges = ((edge - o) / s for edge, s, o in zip(self, sizes, origins, strict=True))
        return Box(*(min(max(edge, 0.0), 1.0) for edge in edges))

    def snap_to_pixels(self, shape: tuple[int, ...]) -> Box:
        """Return exactly the region that `crop` takes from an array of this shape."""
        rows, columns = self.to_slices(shape)
        height, width = shape[:2]
        return Box(
            columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
        )

    def scale(self, factor: float) -> Box:
        """Scale about the center, and clip to the image."""
        return self.resize(self.width * factor, self.height * factor)

    def resize(self, width: float, height: float) -> Box:
        """Set the size about the center, and clip to the image."""
        margin_x, margin_y = (width - self.width) / 2, (height - self.height) / 2
        return Box(
            max(self.left - margin_x, 0.0),
            max(self.top - margin_y, 0.0),
            min(self.right + margin_x, 1.0),
            min(self.bottom + margin_y, 1.0),
        )

    def to_slices(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Return the row and column slices in an array of this shape. Neither is ever empty."""
        return _to_slice(self.top, self.bottom, shape[0]), _to_slice(
            self.left, self.right, shape[1]
        )

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the box's region in a (height, width, ...) array."""
        return image[self.to_slices(image.shape)]


FULL_FRAME = Box(0.0, 0.0, 1.0, 1.0)


def _to_slice(start: float, stop: float, length: int) -> slice:
    first = min(round(start * length), length - 1)
    return slice(first, max(round(stop * length), first + 1))
