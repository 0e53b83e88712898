"""Alpha matting: each edge pixel is modeled as a mix of the colors on the edge's two sides."""

from typing import NamedTuple

import cv2
import numpy as np

from primacut_worker.exporters.context import MaskedFrame

# Half the width of the trimap's unknown band, which is about the network's edge error.
BAND_RADIUS_FRACTION = 1 / 200
MIN_BAND_RADIUS = 3
# Where foreground and background differ by fewer 8-bit levels, the mask's own edge is kept.
MIN_CONTRAST = 22.0
# Alpha within this distance of 0 or 1 is rounded to it.
ALPHA_NOISE = 0.04
# cv2.remap takes maps of fewer than 32,767 columns.
REMAP_WIDTH = 1024
# A color's green excess is G - max(R, B). A backdrop's lies above this range, and foliage's below.
BACKDROP_GREEN_EXCESS_RANGE = (30, 55)
# How far inside the mask's edge a green backdrop is removed, and its spill, in band radii.
BACKDROP_DEPTH = 6
SPILL_DEPTH = 3


class Matte(NamedTuple):
    alpha: np.ndarray
    """(height, width) uint8, straight."""
    foreground: np.ndarray
    """The (height, width, 3) uint8 image, with the background removed from its edge pixels."""


def render_straight_rgba(masked: MaskedFrame) -> np.ndarray:
    """Return (height, width, 4) uint8. Transparent areas are black, which compresses best."""
    alpha, foreground = estimate_matte(masked)
    rgba = np.zeros((*alpha.shape, 4), np.uint8)
    # Lossy codecs spread color by a few pixels, so the black starts outside this margin.
    margin = 4
    roi = _find_roi(alpha, margin)
    if roi is not None:
        colors = cv2.cvtColor(foreground[roi], cv2.COLOR_RGB2RGBA)
        cv2.insertChannel(alpha[roi], colors, 3)
        cv2.copyTo(colors, cv2.dilate(alpha[roi], _build_kernel(margin)), rgba[roi])
    return rgba


def estimate_matte(masked: MaskedFrame) -> Matte:
    """Estimate the matte of all objects in a frame."""
    # Refinement finds the object's true edge, so it must not undo `dilation_pixels`.
    if masked.dilation_pixels > 0:
        matte = Matte(_feather_mask(masked.labels), masked.image.copy())
    else:
        matte = estimate_alpha(masked.image, masked.labels)
    if masked.dilation_pixels < 0:
        np.minimum(matte.alpha, _feather_mask(masked.labels), out=matte.alpha)
    height, width = masked.labels.shape
    rgba = masked.frame.to_rgba((height, width))
    if rgba is not None:
        # Where the source is transparent, its own alpha and colors are exact.
        near_mask = cv2.dilate(masked.labels, _build_kernel(MIN_BAND_RADIUS)) > 0
        is_transparent = rgba[..., 3] < 255 * (1 - ALPHA_NOISE)
        np.copyto(matte.alpha, rgba[..., 3] * near_mask, where=is_transparent)
        np.copyto(matte.foreground, rgba[..., :3], where=is_transparent[..., None])
    return matte


def estimate_alpha(image: np.ndarray, labels: np.ndarray) -> Matte:
    """Refine a mask's edge from the image.

    Args:
        image: (height, width, 3) uint8 RGB.
        labels: (height, width) uint8; 0 is background.
    """
    matte = Matte(cv2.threshold(labels, 0, 255, cv2.THRESH_BINARY)[1], image.copy())
    radius = max(round(min(labels.shape) * BAND_RADIUS_FRACTION), MIN_BAND_RADIUS)
    roi = _find_roi(labels, 6 * radius)
    if roi is not None:
        alpha, colors = matte.alpha[roi], matte.foreground[roi]
        backdrop = _detect_green_backdrop(alpha, colors, radius)
        if backdrop:
            _remove_backdrop(alpha, colors, radius, backdrop)
        _refine_edge_alpha(alpha, colors, radius)
        if backdrop:
            _suppress_spill(alpha, colors, radius, backdrop)
    return matte


def _feather_mask(labels: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.threshold(labels, 0, 255, cv2.THRESH_BINARY)[1], (3, 3))


def _find_roi(mask: np.ndarray, padding: int) -> tuple[slice, slice] | None:
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return None
    rows = slice(max(top - padding, 0), top + height + padding)
    return rows, slice(max(left - padding, 0), left + width + padding)


def _build_kernel(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1,) * 2, np.uint8)


def _list_points(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y coordinates of the nonzero pixels."""
    points = cv2.findNonZero(mask)
    x, y = np.zeros((2, 0), np.intp) if points is None else points.reshape(-1, 2).astype(np.intp).T
    return x, y


def _refine_edge_alpha(alpha: np.ndarray, colors: np.ndarray, radius: int) -> None:
    """Solve for `alpha` and the foreground `colors`, in place, within `radius` of the edge."""
    inner, outer = cv2.erode(alpha, _build_kernel(radius)), cv2.dilate(alpha, _build_kernel(radius))
    x, y = _list_points(outer - inner)
    if not len(x):
        return
    # A part that is too thin to survive erosion still contributes, with a low weight.
    foreground = _sample_mean_color(colors, cv2.max(inner, alpha >> 6), radius, x, y)
    background = _sample_mean_color(colors, cv2.max(255 - outer, ~alpha >> 7), radius, x, y)
    observed = colors[y, x].astype(np.float32)
    mask_alpha = cv2.blur(alpha, (3, 3))[y, x] / np.float32(255)

    difference = foreground - background
    squared_contrast = np.einsum("ij,ij->i", difference, difference) + 1e-3
    projected_alpha = np.einsum("ij,ij->i", observed - background, difference) / squared_contrast
    projected_alpha = ((projected_alpha - ALPHA_NOISE) / (1 - 2 * ALPHA_NOISE)).clip(0, 1)
    # A color far from the line between the two is texture, and says nothing about alpha.
    residual = observed - background - projected_alpha[:, None] * difference
    variance = MIN_CONTRAST**2 + 4 * np.einsum("ij,ij->i", residual, residual)
    weight = squared_contrast**2 / (squared_contrast**2 + variance**2)
    edge_alpha = (weight * projected_alpha + (1 - weight) * mask_alpha)[:, None]

    alpha[y, x] = edge_alpha[:, 0] * 255 + 0.5
    residual = observed - edge_alpha * foreground - (1 - edge_alpha) * background
    colors[y, x] = (foreground + edge_alpha * residual).clip(0, 255)


def _sample_mean_color(
    colors: np.ndarray, weights: np.ndarray, radius: int, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Return the (points, 3) weighted mean color around each point, computed on a coarse grid."""
    step = (radius + 1) // 2 + 1
    coarse_weights = weights[::step, ::step].astype(np.float32) + 1e-3
    planes = cv2.split(np.ascontiguousarray(colors[::step, ::step]))
    weighted = cv2.merge([*(plane * coarse_weights for plane in planes), coarse_weights])
    coordinates = np.resize(np.c_[x, y], (-(-len(x) // REMAP_WIDTH), REMAP_WIDTH, 2))
    sums = cv2.remap(
        cv2.blur(weighted, (7, 7)),
        coordinates.astype(np.float32) / step,
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REFLECT,
    ).reshape(-1, 4)[: len(x)]
    return sums[:, :3] / sums[:, 3:]


class GreenBackdrop(NamedTuple):
    chromaticity: np.ndarray
    """The median color, divided by its green."""
    strength: float
    """From 0 to 1. It fades the correction in, so that a borderline video does not flicker."""


def _detect_green_backdrop(
    alpha: np.ndarray, colors: np.ndarray, radius: int
) -> GreenBackdrop | None:
    """Detect a green backdrop from the median color just outside the mask."""
    coarse_alpha = np.ascontiguousarray(alpha[::radius, ::radius])
    is_ring = cv2.dilate(coarse_alpha, _build_kernel(3)) > coarse_alpha
    if not is_ring.any():
        return None
    coarse_colors = colors[::radius, ::radius].astype(np.float32)
    color: np.ndarray = np.median(coarse_colors[is_ring], axis=0)
    # A green object, such as a frog on a leaf, cannot be told from its background by color.
    object_excess = _compute_green_excess(coarse_colors[coarse_alpha > 0])
    baseline = float(np.quantile(object_excess, 0.25))
    contrast = float(_compute_green_excess(color)) - max(baseline, 0)
    strength = float(np.interp(contrast, BACKDROP_GREEN_EXCESS_RANGE, (0, 1)))
    return GreenBackdrop(color / color[1], strength) if strength else None


def _compute_green_excess(colors: np.ndarray) -> np.ndarray:
    """Return G - max(R, B) of (..., 3) float colors."""
    # As one expression, this takes mypy minutes.
    red_or_blue: np.ndarray = np.maximum(colors[..., 0], colors[..., 2])
    return colors[..., 1] - red_or_blue


def _remove_backdrop(
    alpha: np.ndarray, colors: np.ndarray, radius: int, backdrop: GreenBackdrop
) -> None:
    """Clear `alpha`, in place, where the mask overshoots onto the backdrop.

    Only pixels of the backdrop's chromaticity that connect to the outside are cleared, so shadows
    on the backdrop go, and green parts of the object stay.
    """
    depth = round(BACKDROP_DEPTH * radius * backdrop.strength)
    x, y = _list_points(alpha - cv2.erode(alpha, _build_kernel(depth)))
    observed: np.ndarray = colors[y, x].astype(np.float32)
    green = observed[:, 1:2]
    deviation: np.ndarray = observed - green * backdrop.chromaticity
    error = np.abs(deviation).max(axis=1, initial=0)
    saturation = 1 - float(backdrop.chromaticity[[0, 2]].max())
    is_backdrop = (error < 0.4 * saturation * green[:, 0]) & (green[:, 0] > 40)
    x, y = x[is_backdrop], y[is_backdrop]
    outside = ~alpha
    outside[y, x] = 255
    component_count, components = cv2.connectedComponents(outside)
    touches_outside = np.zeros(component_count, bool)
    touches_outside[components[alpha == 0]] = True
    is_connected = touches_outside[components[y, x]]
    alpha[y[is_connected], x[is_connected]] = 0


def _suppress_spill(
    alpha: np.ndarray, colors: np.ndarray, radius: int, backdrop: GreenBackdrop
) -> None:
    """Limit the green excess of edge `colors`, in place, to that of the object further inside.

    Reflected light and chroma subsampling tint opaque pixels, which no alpha can correct.
    """
    opaque = cv2.threshold(alpha, 127, 255, cv2.THRESH_BINARY)[1]
    interior = cv2.erode(opaque, _build_kernel(SPILL_DEPTH * radius))
    x, y = _list_points(cv2.dilate(opaque, _build_kernel(radius + 4)) - interior)
    if not len(x):
        return
    # Where there is no interior nearby, this mean is of the masked image's black: no excess.
    interior_colors = cv2.copyTo(colors, interior, np.zeros_like(colors))
    reference = _sample_mean_color(interior_colors, interior, 2 * SPILL_DEPTH * radius, x, y)
    allowed_excess = _compute_green_excess(reference).clip(0)
    observed = colors[y, x].astype(np.float32)
    spill = (_compute_green_excess(observed) - allowed_excess).clip(0)
    colors[y, x, 1] = observed[:, 1] - backdrop.strength * spill
