"""Section 3.5: from superpixels to pixels, by a graph cut over color mixture models."""

import cv2
import numpy as np

from primacut_models.methods.aco.config import AcoConfig
from primacut_models.ops.boxes import Box

# GrabCut fits five Gaussians to the foreground and five to the background.
MIN_PIXEL_COUNT = 5


def refine_labels(image: np.ndarray, labels: np.ndarray, config: AcoConfig) -> np.ndarray:
    """Move each boundary of (height, width) uint8 `labels` to the edges of an RGB `image`."""
    refined = labels.copy()
    for label in np.unique(labels[labels > 0]):
        mask = labels == label
        dilated = cv2.dilate(mask.view(np.uint8), _build_kernel(config.dilation_size)).view(bool)
        box = Box.from_mask(dilated).scale(config.refinement_box_scale)
        allowed = dilated & (mask | (labels == 0))
        result = _run_graph_cut(box.crop(image), box.crop(mask), box.crop(allowed), config)
        crop = box.crop(refined)
        crop[box.crop(mask)] = 0
        crop[result] = label
    return refined


def _run_graph_cut(
    image: np.ndarray, mask: np.ndarray, allowed: np.ndarray, config: AcoConfig
) -> np.ndarray:
    if min(mask.sum(), (~mask).sum()) < MIN_PIXEL_COUNT:
        return mask
    core = cv2.erode(mask.astype(np.uint8), _build_kernel(config.erosion_size)).view(bool)
    states = np.select(
        [core, mask, allowed], [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD], cv2.GC_BGD
    ).astype(np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(image, states, None, None, None, 1, cv2.GC_INIT_WITH_MASK)  # type: ignore[call-overload]
    result = np.isin(states, (cv2.GC_FGD, cv2.GC_PR_FGD))
    # A graph cut favors short boundaries, so it can erase a small object entirely.
    return result if result.any() else mask


def _build_kernel(size: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
