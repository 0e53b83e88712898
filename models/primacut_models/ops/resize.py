"""Resizing of images, score maps and label maps. A shape is (height, width)."""

import math
from collections.abc import Iterator

import cv2
import numpy as np


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize a (height, width) or (height, width, channels) array bilinearly, with antialiasing."""
    for shape in generate_resize_steps(image.shape, (height, width)):
        image = cv2.resize(image, shape[::-1])
    return image


def resize_labels(labels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize a (height, width) uint8 label map by nearest neighbor."""
    return cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def upsample_labels(
    labels: np.ndarray,
    shape: tuple[int, ...],
    scores: np.ndarray | None = None,
    threshold: float = 0.5,
) -> np.ndarray:
    """Upsample a label map, with a smooth boundary between foreground and background.

    Args:
        labels: (height, width) uint8; 0 is background.
        shape: The output's height and width.
        scores: (height, width) float32 foreground scores; by default 1 where `labels` is nonzero.
        threshold: The boundary is the contour on which the upsampled `scores` have this value.
    """
    scores = (labels > 0).astype(np.float32) if scores is None else scores
    # A dilated border lets the contour lie outside a region's original pixels.
    dilated = np.where(labels > 0, labels, cv2.dilate(labels, np.ones((3, 3), np.uint8)))
    return resize_labels(dilated, *shape) * (cv2.resize(scores, shape[::-1]) > threshold)


def generate_resize_steps(
    shape: tuple[int, ...], target_shape: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    """Yield repeated halvings of `shape`, then `target_shape`.

    This prevents aliasing at a fraction of the cost of area averaging at a non-integer ratio.
    """
    height, width = shape[:2]
    while height >= 2 * target_shape[0] and width >= 2 * target_shape[1]:
        height, width = height // 2, width // 2
        yield height, width
    yield target_shape


def compute_shape(aspect_ratio: float, area: int, *, min_side: int = 1) -> tuple[int, int]:
    """Return a height and width with a product near `area`, and width / height near the ratio."""
    height = min(max(round(math.sqrt(area / aspect_ratio)), min_side), area // min_side)
    return height, max(round(area / height), min_side)
