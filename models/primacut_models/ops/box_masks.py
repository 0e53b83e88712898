"""A compact mask: a box, and a fixed grid of cells that covers it."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import cv2
import numpy as np

from primacut_models.ops.boxes import FULL_FRAME, Box

GRID_SIZE = 64


class BoxMask(NamedTuple):
    box: Box
    """The mask's bounding box, in the coordinates of the full frame."""
    cells: np.ndarray
    """(GRID_SIZE, GRID_SIZE) uint8, where 255 is the object."""

    @classmethod
    def from_mask(cls, mask: np.ndarray, roi: Box = FULL_FRAME) -> Self:
        """Convert a non-empty (height, width) bool mask that covers `roi` of the frame."""
        box = Box.from_mask(mask)
        crop = box.crop(mask).view(np.uint8) * np.uint8(255)
        is_larger = min(crop.shape) > GRID_SIZE
        interpolation = cv2.INTER_AREA if is_larger else cv2.INTER_LINEAR
        cells = cv2.resize(crop, (GRID_SIZE, GRID_SIZE), interpolation=interpolation)
        return cls(box.to_parent(roi), cells)

    @property
    def area(self) -> float:
        """As a fraction of the frame."""
        return self.box.area * cv2.mean(self.cells)[0] / 255

    def render(self, roi: Box, shape: tuple[int, int]) -> np.ndarray:
        """Return the part of the mask in `roi`, as (height, width) float32 in [0, 1]."""
        roi_size, box_size = np.array([roi.width, roi.height]), (self.box.width, self.box.height)
        scale = roi_size / shape[::-1] / box_size * GRID_SIZE
        offset = np.subtract(roi[:2], self.box[:2]) / box_size * GRID_SIZE + (scale - 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cells = cv2.warpAffine(self.cells, np.c_[np.diag(scale), offset], shape[::-1], flags=flags)
        return cells * np.float32(1 / 255)

    def subtract(self, others: Sequence[BoxMask]) -> BoxMask | None:
        """Return what is left of this mask outside `others`, or None if that is only slivers."""
        shape = GRID_SIZE, GRID_SIZE
        covered = np.max([other.render(self.box, shape) for other in others], 0) > 0.25
        remainder = ((self.cells > 127) & ~covered).view(np.uint8)
        # The two outlines never agree exactly.
        opened = cv2.morphologyEx(remainder, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
        return BoxMask.from_mask(opened, self.box) if opened.any() else None

    def compute_coverage(self, other: BoxMask) -> float:
        """Return the fraction of this mask that `other` covers."""
        covered = other.render(self.box, (GRID_SIZE, GRID_SIZE))
        return float((covered * self.cells).sum() / (self.cells.sum() + 1e-6))

    def compute_iou(self, other: BoxMask) -> float:
        roi, shape = self.box.union(other.box), (GRID_SIZE, GRID_SIZE)
        first, second = self.render(roi, shape), other.render(roi, shape)
        return float(np.minimum(first, second).sum() / (np.maximum(first, second).sum() + 1e-6))


def merge_masks(masks: Sequence[BoxMask]) -> BoxMask:
    """Return the union of one or more masks."""
    box = reduce(Box.union, (mask.box for mask in masks))
    cells = np.max([mask.render(box, (GRID_SIZE, GRID_SIZE)) for mask in masks], 0)
    return masks[0] if len(masks) == 1 else BoxMask(box, np.uint8(255 * cells))
