"""The connected components of a bool mask."""

from collections.abc import Sequence

import cv2
import numpy as np

# x and y in pixels.
type Point = tuple[float, float]

# A component below this fraction of the mask's area is noise.
MAX_SPECK_FRACTION = 0.01


def get_pixel_index(shape: tuple[int, ...], point: Point) -> tuple[int, int]:
    """A point on the right or bottom edge belongs to the last pixel."""
    x, y = point
    return min(int(y), shape[0] - 1), min(int(x), shape[1] - 1)


def get_value_at(array: np.ndarray, point: Point) -> int:
    return int(array[get_pixel_index(array.shape, point)])


def remove_specks(mask: np.ndarray, protected_points: Sequence[Point] = ()) -> np.ndarray:
    """Drop the tiny components of `mask` that hold none of `protected_points`."""
    _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    is_kept = areas >= MAX_SPECK_FRACTION * areas[1:].sum()
    is_kept[[get_value_at(components, point) for point in protected_points]] = True
    is_kept[0] = False
    return mask if is_kept[1:].all() else is_kept[components.astype(int)]


def label_connected_components(
    mask: np.ndarray, *, opening_size: int = 5, min_core_fraction: float = 0.15
) -> tuple[int, np.ndarray]:
    """Label the components of a mask, and split each one that has several cores.

    Args:
        mask: (height, width) bool.
        opening_size: The diameter in pixels of the opening kernel that separates cores.
        min_core_fraction: The least area of a core, as a fraction of the mask's. A smaller region,
            such as a hand, is assigned to the nearest core.

    Returns:
        The largest index plus 1, and (height, width) intp indices, with 0 for the background.
    """
    count, components = cv2.connectedComponents(mask.view(np.uint8))
    indices = components.astype(np.intp)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (opening_size, opening_size))
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, kernel)
    regions = cv2.connectedComponents(opened)[1].astype(np.intp)
    is_large = np.bincount(regions.ravel()) >= min_core_fraction * mask.sum()
    is_core = is_large[regions] & (regions > 0)
    for index in np.unique(indices[is_core]):
        cores = is_core & (indices == index)
        if np.ptp(regions[cores]):
            _, nearest = cv2.distanceTransformWithLabels((~cores).view(np.uint8), cv2.DIST_L2, 3)
            np.copyto(indices, count - 1 + nearest.astype(np.intp), where=indices == index)
            count += int(nearest.max())
    return count, indices
