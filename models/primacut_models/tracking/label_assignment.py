"""Assignment of a foreground mask's components to the tracked objects."""

import numpy as np

from primacut_models.ops.boxes import Box
from primacut_models.ops.components import label_connected_components
from primacut_models.ops.optical_flow import build_pixel_grid
from primacut_models.ops.resize import resize_image
from primacut_models.tracking.config import TrackingConfig
from primacut_models.tracking.detections import FeatureMap
from primacut_models.tracking.plan import PlannedFrame


def assign_labels(
    mask: np.ndarray,
    roi: Box,
    planned: PlannedFrame,
    feature_map: FeatureMap | None,
    config: TrackingConfig,
) -> np.ndarray:
    """Label each component of `mask` by the planned box that it lies in, or 0 if there is none.

    Args:
        mask: (height, width) bool.
        roi: The region of the active area that `mask` and `feature_map` cover.
        feature_map: If None, components are assigned by position alone.

    Returns:
        (height, width) uint8.
    """
    count, components = label_connected_components(mask)
    areas = np.bincount(components.ravel(), minlength=count)
    candidates: list[dict[int, Box]] = [{} for _ in range(count)]
    for label, box, is_detected in planned.plan.track_boxes:
        local_box = box.scale(config.assignment_box_scale).to_local(roi)
        crop = local_box.crop(components)
        inside = np.bincount(crop.ravel(), minlength=count)
        is_match = (inside >= config.min_inside_fraction * areas) | (
            inside >= config.min_filled_fraction * crop.size
        )
        is_match[0] = False
        if not is_match.any() and inside[1:].any():
            is_match[1 + inside[1:].argmax()] = True
        if feature_map and not is_detected:
            embedding = feature_map.pool_embedding(is_match[components])
            is_match &= (
                embedding @ planned.shot.embeddings[label] >= config.min_undetected_similarity
            )
        for index in np.flatnonzero(is_match).tolist():
            candidates[index][label] = local_box
    labels = np.array([min(boxes, default=0) for boxes in candidates], np.uint8)[components]
    for index, boxes in enumerate(candidates):
        if len(boxes) > 1:
            partition = _partition_pixels(boxes, mask.shape, planned, feature_map, config)
            np.copyto(labels, partition, where=components == index)
    return labels


def _partition_pixels(
    boxes: dict[int, Box],
    shape: tuple[int, ...],
    planned: PlannedFrame,
    feature_map: FeatureMap | None,
    config: TrackingConfig,
) -> np.ndarray:
    """Give each pixel the label of `boxes` that is nearest to it and most similar."""
    coordinates = build_pixel_grid(shape) / shape[::-1]
    costs = []
    for label, box in boxes.items():
        half_size = np.maximum((box.width, box.height), 0.01) / 2
        cost = np.linalg.norm((coordinates - box.center) / half_size, axis=2)
        if feature_map:
            similarity = feature_map.features @ planned.shot.embeddings[label]
            cost -= config.similarity_weight * resize_image(similarity, *shape)
        costs.append(cost)
    return np.array(list(boxes), np.uint8)[np.argmin(costs, 0)]
