"""Frame thumbnails, their statistics, and the comparisons that shot detection makes."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.frame_pixels import get_host_planes
from primacut_models.ops.frames import Frame
from primacut_models.ops.letterbox import MAX_BLACK_LEVEL, find_active_box
from primacut_models.ops.optical_flow import build_pixel_grid, compute_optical_flow, warp_image

THUMBNAIL_SHAPE = (72, 128)
# A frame whose channels each span at most this many 8-bit levels is uniform.
MAX_UNIFORM_RANGE = 12


@dataclass(frozen=True)
class FrameThumbnail:
    """Values are 8-bit levels. `contrast` and `sharpness` cover only `active_box`."""

    rgb: np.ndarray
    """`THUMBNAIL_SHAPE` by 3, uint8."""
    gray: np.ndarray
    active_box: Box
    brightness: float
    contrast: float
    """The standard deviation of the colors."""
    sharpness: float
    """The standard deviation of the Laplacian."""
    is_uniform: bool

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        rgb = _downsample_frame(frame)
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        # A bar on any side covers one of these two corners.
        has_black_corner = min(gray[0, 0], gray[-1, -1]) <= MAX_BLACK_LEVEL
        box = find_active_box(gray) if has_black_corner else FULL_FRAME
        # The margin excludes the edge of a bar.
        rows, columns = box.to_slices(gray.shape)
        region = np.s_[rows.start + 1 : rows.stop - 1, columns.start + 1 : columns.stop - 1]
        region = region if gray[region].size else np.s_[:, :]
        means, deviations = cv2.meanStdDev(rgb[region])
        _, sharpness = cv2.meanStdDev(cv2.Laplacian(gray[region], cv2.CV_16S))
        contrast = cv2.norm(deviations) / 3**0.5
        is_uniform = contrast <= MAX_UNIFORM_RANGE and all(
            np.ptp(plane) <= MAX_UNIFORM_RANGE for plane in cv2.split(rgb)
        )
        return cls(rgb, gray, box, float(means.mean()), contrast, sharpness.item(), is_uniform)


def compute_difference(first: FrameThumbnail, second: FrameThumbnail) -> float:
    """Return the mean absolute difference within the two frames' active areas."""
    return _compute_mean_difference(
        first.rgb, second.rgb, first.active_box.union(second.active_box)
    )


def compute_compensated_difference(first: FrameThumbnail, second: FrameThumbnail) -> float:
    """As `compute_difference`, after optical flow has aligned the frames."""
    aligned = warp_image(second.rgb, _match_pixels(first.gray, second.gray))
    return _compute_mean_difference(first.rgb, aligned, first.active_box.union(second.active_box))


def compute_texture_correlation(first: FrameThumbnail, second: FrameThumbnail) -> float:
    """Correlate the aligned frames' high frequencies, which lighting does not change.

    Unrelated frames give about 0.1.
    """
    box = first.active_box.union(second.active_box)
    source, target = (_normalize_contrast(box.crop(item.gray)) for item in (first, second))
    aligned = warp_image(target, _match_pixels(source, target))
    a, b = (image - cv2.blur(image.astype(np.float32), (9, 9)) for image in (source, aligned))
    return float((a * b).sum() / (cv2.norm(a) * cv2.norm(b) + 1e-6))


def compute_histogram_distance(first: FrameThumbnail, second: FrameThumbnail) -> float:
    """Return 1 minus the Bhattacharyya coefficient of the colors, which motion barely changes."""
    box = first.active_box.union(second.active_box)
    a, b = (
        cv2.calcHist([box.crop(item.rgb)], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
        for item in (first, second)
    )
    return 1 - float(np.sqrt(a * b).sum() / a.sum())


def fit_blend(
    first: FrameThumbnail, middle: FrameThumbnail, last: FrameThumbnail
) -> tuple[float, float]:
    """Fit `middle` as a blend of the others, at a resolution that hides most motion.

    Returns:
        The weight of `last`, and the residual relative to the distance from `first` to `last`.
    """
    a, m, b = (
        cv2.resize(item.rgb, (16, 9), interpolation=cv2.INTER_AREA).ravel().astype(np.float32)
        for item in (first, middle, last)
    )
    squared_distance = (b - a) @ (b - a) + 1e-6
    weight = (m - a) @ (b - a) / squared_distance
    residual = m - a - weight * (b - a)
    return float(weight), float(residual @ residual / squared_distance) ** 0.5


def _downsample_frame(frame: Frame) -> np.ndarray:
    if (planes := get_host_planes(frame)) is None:
        return frame.to_rgb(THUMBNAIL_SHAPE)
    # Sampling a fixed grid costs the same at any resolution; FFmpeg's scaler reads every pixel.
    height, width = THUMBNAIL_SHAPE
    y = cv2.resize(cv2.resize(planes.y, (2 * width, 2 * height)), (width, height))
    u, v = (cv2.resize(plane, (width, height)) for plane in (planes.u, planes.v))
    return cv2.transform(cv2.merge([y, u, v]), planes.yuv_to_rgb)


def _normalize_contrast(gray: np.ndarray) -> np.ndarray:
    resized = cv2.resize(gray, THUMBNAIL_SHAPE[::-1])
    mean, deviation = (value.item() for value in cv2.meanStdDev(resized))
    gain = 45 / (deviation + 1)
    return cv2.addWeighted(resized, gain, resized, 0, 128 - gain * mean)


def _match_pixels(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return build_pixel_grid(source.shape) + compute_optical_flow(source, target)


def _compute_mean_difference(first: np.ndarray, second: np.ndarray, box: Box) -> float:
    first, second = box.crop(first), box.crop(second)
    return cv2.norm(first, second, cv2.NORM_L1) / first.size
