"""One frame in isolation: CSNet's maps (section 3), and superpixel features (section 4.1)."""

from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.inference.backend import InferenceBackend
from primacut_models.methods.csnet_paper.config import NETWORK_NAME, CSNetPaperConfig
from primacut_models.ops.letterbox import ActiveArea
from primacut_models.ops.nrf import convert_logits_to_scores
from primacut_models.ops.optical_flow import build_pixel_grid
from primacut_models.ops.resize import compute_shape, resize_image
from primacut_models.ops.superpixels import Superpixels
from primacut_models.tracking.detections import FeatureMap


class SuperpixelScores(NamedTuple):
    superpixels: Superpixels
    features: np.ndarray
    """(superpixel_count, 12): ten color channels, then x and y."""
    scores: np.ndarray
    """Equation 8, (superpixel_count, 2): foregroundness and backgroundness."""

    def build_color_map(self) -> FeatureMap:
        colors = self.features[:, :-2]
        return FeatureMap(
            self.superpixels.to_pixels(colors / np.linalg.norm(colors, axis=1, keepdims=True))
        )


def initialize_scores(
    area: ActiveArea, config: CSNetPaperConfig, backend: InferenceBackend
) -> SuperpixelScores:
    """Run the network on a frame, and pool its two maps over the frame's superpixels."""
    image = area.to_rgb(2 * max(config.input_sizes) ** 2)
    shape = compute_shape(image.shape[1] / image.shape[0], config.working_pixel_count, min_side=16)
    rgb = resize_image(image, *shape)
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    superpixels = Superpixels(lab, config.superpixel_size)
    score_maps = [
        resize_image(_predict_scores(image, size, backend, flip=index % 2 == 1), *shape)
        for index, size in enumerate(config.input_sizes)
    ]
    scores = superpixels.pool_mean(np.mean(score_maps, 0))
    if not config.use_background_branch:
        scores[:, 1] = 0
    return SuperpixelScores(superpixels, superpixels.pool_mean(_build_features(rgb, lab)), scores)


def _predict_scores(
    image: np.ndarray, size: int, backend: InferenceBackend, *, flip: bool
) -> np.ndarray:
    columns = np.s_[:, :: -1 if flip else 1]
    (logits,) = backend.run(NETWORK_NAME, resize_image(image[columns], size, size)[None])
    return convert_logits_to_scores(backend.to_host(logits)[0])[columns]


def _build_features(rgb: np.ndarray, lab: np.ndarray) -> np.ndarray:
    """Stack RGB, Lab, HSV and position, each with a range of 1. Hue is a point on a circle."""
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)
    hue = hsv[..., 0] * np.float32(2 * np.pi / 256)
    colors = np.dstack([rgb, lab, hsv[..., 1:]]) / np.float32(255)
    positions = build_pixel_grid(rgb.shape) / np.array(rgb.shape[1::-1], np.float32)
    return np.dstack([colors, np.cos(hue) / 2, np.sin(hue) / 2, positions])
