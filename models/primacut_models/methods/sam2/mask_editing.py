"""Local edits of a mask. Every mask is (height, width) bool, and points are x, y in its pixels."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from primacut_models.ops.components import Point, get_pixel_index, get_value_at

# Two outlines of one object differ by slivers this wide, as a fraction of the root of its area.
SLIVER_RADIUS_FRACTION = 0.015
MIN_LARGER_AREA_RATIO = 2.0
MAX_TAKEN_FRACTION = 0.15
# In DAVIS 2017 train, 99% of the objects cover less of the border, and most backdrops more.
MIN_BACKDROP_BORDER_FRACTION = 0.4


def remove_distant_components(mask: np.ndarray, point: Point) -> np.ndarray:
    """Keep the components near the one at `point`: an occluder can split an object, but not far."""
    _, components = cv2.connectedComponents(mask.view(np.uint8))
    if not (clicked_index := get_value_at(components, point)):
        return mask
    x, y, width, height = cv2.boundingRect((components == clicked_index).view(np.uint8))
    margin = max(width, height) // 2
    nearby = components[
        max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin
    ]
    return mask & np.isin(components, np.unique(nearby))


def select_larger_masks(masks: Iterable[np.ndarray], pixel_count: float) -> list[np.ndarray]:
    """Return the masks that cannot be an object of this size: the player, beside a racket."""
    return [mask for mask in masks if 0 < MIN_LARGER_AREA_RATIO * pixel_count < mask.sum()]


def spares_masks(region: np.ndarray, masks: Sequence[np.ndarray]) -> bool:
    return all(region[mask].mean() < MAX_TAKEN_FRACTION for mask in masks)


def is_backdrop(region: np.ndarray) -> bool:
    """Whether `region` surrounds the rest of its image, as the sea does beside a surfboard."""
    # SAM 2's masks often stop a few pixels short of the border.
    y, x = (side // 50 for side in region.shape)
    edges = region[y], region[-1 - y], region[:, x], region[:, -1 - x]
    return bool(np.mean([edge.mean() for edge in edges]) > MIN_BACKDROP_BORDER_FRACTION)


def add_region(
    mask: np.ndarray, regions: Sequence[np.ndarray], point: Point, negative_points: Sequence[Point]
) -> np.ndarray:
    """Add to `mask` the part at `point` of the first of `regions` that spares `negative_points`."""
    kernel = _build_sliver_kernel(mask)
    for region in regions:
        added = _select_component(region & ~mask, point, kernel)
        if added.any() and not any(get_value_at(added, other) for other in negative_points):
            break
    else:
        added = _draw_disc(mask.shape, point, len(kernel))
    merged = mask | added
    # Close the seam between the two outlines.
    closed = _apply_morphology(merged, cv2.MORPH_CLOSE, kernel)
    return merged | (closed & _apply_morphology(added, cv2.MORPH_DILATE, kernel))


def remove_region(
    mask: np.ndarray,
    regions: Sequence[np.ndarray],
    point: Point,
    positive_points: Sequence[Point],
    max_removed_fraction: float,
) -> np.ndarray:
    """Remove from `mask` the part at `point` of the first of `regions` that is small enough.

    It must spare `positive_points`. It may exceed `max_removed_fraction` of `mask` only if all do.
    """
    kernel = _build_sliver_kernel(mask)
    removed = _draw_disc(mask.shape, point, len(kernel))
    for region in regions:
        part = _select_component(region & mask, point, kernel)
        if part.any() and not any(get_value_at(part, other) for other in positive_points):
            removed = part
            if np.count_nonzero(part) <= max_removed_fraction * np.count_nonzero(mask):
                break
    remainder = mask & ~removed
    slivers = remainder & ~_apply_morphology(remainder, cv2.MORPH_OPEN, kernel)
    border = _apply_morphology(removed, cv2.MORPH_DILATE, kernel, iteration_count=2)
    remainder &= ~(slivers & border)
    for other in positive_points:
        remainder[get_pixel_index(mask.shape, other)] = True
    return remainder


def _select_component(region: np.ndarray, point: Point, kernel: np.ndarray) -> np.ndarray:
    """Return the component of `region` at `point`, not followed along slivers."""
    opened = _apply_morphology(region, cv2.MORPH_OPEN, kernel)
    core = opened if get_value_at(opened, point) else region
    if not get_value_at(core, point):
        return np.zeros_like(region)
    _, components = cv2.connectedComponents(core.view(np.uint8), connectivity=4)
    component = components == get_value_at(components, point)
    return region & _apply_morphology(component, cv2.MORPH_DILATE, kernel)


def _build_sliver_kernel(mask: np.ndarray) -> np.ndarray:
    radius = max(round(SLIVER_RADIUS_FRACTION * math.sqrt(np.count_nonzero(mask))), 1)
    # A square is separable, so its cost does not grow with the square of the frame's size.
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _apply_morphology(
    mask: np.ndarray, operation: int, kernel: np.ndarray, iteration_count: int = 1
) -> np.ndarray:
    result = cv2.morphologyEx(mask.view(np.uint8), operation, kernel, iterations=iteration_count)
    return result.view(bool)


def _draw_disc(shape: tuple[int, ...], point: Point, radius: int) -> np.ndarray:
    disc = np.zeros(shape, np.uint8)
    cv2.circle(disc, get_pixel_index(shape, point)[::-1], radius, 1, cv2.FILLED)
    return disc.view(bool)
