"""Detections: the foreground components of sampled frames, with their embeddings."""

from dataclasses import dataclass

import cv2
import numpy as np

from primacut_models.ops.boxes import Box
from primacut_models.tracking.artifacts import Artifact, ChunkAnalysis
from primacut_models.tracking.config import TrackingConfig


class Detection(Artifact):
    box: Box
    """In the coordinates of the full frame."""
    saliency: float
    embedding: np.ndarray
    """(channels,) float32 of unit length."""


class SampledFrame(Artifact):
    pts: int
    time_seconds: float
    active_box: Box
    """The region between the frame's black bars."""
    detections: list[Detection]


class DetectionAnalysis(ChunkAnalysis):
    """The analysis of a method that tracks by detection."""

    sampled_frames: list[SampledFrame]


@dataclass(frozen=True)
class FeatureMap:
    features: np.ndarray
    """(height, width, channels) float32; each position has unit length."""

    def pool_embedding(self, mask: np.ndarray) -> np.ndarray:
        """Return the normalized mean feature under a bool mask of any resolution."""
        height, width, channel_count = self.features.shape
        weights = cv2.resize(mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
        return normalize_embedding(weights.ravel() @ self.features.reshape(-1, channel_count))


def normalize_embedding(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


def extract_detections(
    mask: np.ndarray,
    scores: np.ndarray,
    speed: np.ndarray,
    active_box: Box,
    feature_map: FeatureMap,
    config: TrackingConfig,
) -> list[Detection]:
    """Return the largest components of `mask`. Large, central and moving ones are most salient.

    Args:
        mask: (height, width) bool; it covers `active_box`, as the other maps do.
        scores: (height, width) foreground scores in [0, 1].
        speed: (height, width) speed, as `compute_residual_flow` returns it.
    """
    return [
        build_detection(each, scores, speed, active_box, feature_map.pool_embedding(each))
        for each in list_components(mask, config)
    ]


def list_components(mask: np.ndarray, config: TrackingConfig) -> list[np.ndarray]:
    """Return the largest connected components of (height, width) bool, each as such a mask."""
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    largest = 1 + np.argsort(-areas[1:], kind="stable")[: config.max_detection_count]
    return [components == i for i in largest if areas[i] >= config.min_detection_pixels]


def build_detection(
    component: np.ndarray,
    scores: np.ndarray,
    speed: np.ndarray,
    active_box: Box,
    embedding: np.ndarray,
) -> Detection:
    """Describe one component; `extract_detections` gives the arguments."""
    box = Box.from_mask(component)
    centrality = 1 - np.hypot(*np.subtract(box.center, 0.5))
    motion_weight = 1 + min(speed[component].mean(), 1)
    saliency = component.mean() ** 0.5 * scores[component].mean() * motion_weight * centrality
    return Detection(box=box.to_parent(active_box), saliency=saliency, embedding=embedding)
