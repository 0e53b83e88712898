"""Temporal consistency: between adjacent frames, and over about a second."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from primacut.evaluation.metrics import compute_iou
from primacut_models.ops.optical_flow import build_pixel_grid
from primacut_models.ops.resize import compute_shape, resize_image

FLOW_PIXEL_COUNT = 427 * 240
SWING_FRAME_COUNT = 24


def compute_backward_flows(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield Farnebäck's flow, which the product does not use, from each frame to the previous."""
    solver = cv2.FarnebackOpticalFlow.create(numLevels=4, winSize=13, numIters=3)
    for previous, gray in pairwise(map(_to_small_gray, images)):
        yield solver.calc(gray, previous, None)  # type: ignore[call-overload]


def compute_warping_error(masks: Sequence[np.ndarray], flows: Sequence[np.ndarray]) -> float:
    """Return the mean of 1 - IoU between each mask and the previous one, warped."""
    height, width = masks[0].shape
    grid, errors = build_pixel_grid((height, width)), []
    for (previous, mask), flow in zip(pairwise(masks), flows, strict=True):
        coordinates = grid + cv2.resize(flow * (width / flow.shape[1]), (width, height))
        warped = cv2.remap(previous.view(np.uint8), coordinates, None, cv2.INTER_NEAREST)
        errors.append(1 - compute_iou(warped.view(bool), mask))
    return float(np.mean(errors))


def compute_swing(ious: Sequence[float]) -> float:
    """Return the mean range of J within a second. A part that comes and goes adds to it."""
    windows = sliding_window_view(ious, min(SWING_FRAME_COUNT, len(ious)))
    return float(np.ptp(windows, axis=1).mean())


def _to_small_gray(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    shape = compute_shape(width / height, min(FLOW_PIXEL_COUNT, height * width))
    return resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *shape)
