"""Splitting a foreground mask into whole objects, with no prompt.

Points spread evenly over the foreground each propose the whole object at that point. The points on
one object agree with each other, while few propose a part or a group, so proposals are accepted in
order of agreement.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import scipy  # It imports `ndimage` at first use, which a job with one object never reaches.

from primacut_models.methods.sam2.prompt_segmenter import PromptSegmenter
from primacut_models.methods.sam2.roi import Roi


@dataclass(frozen=True)
class InstanceConfig:
    point_count: int = 32
    roi_scale: float = 1.3
    min_roi_side_fraction: float = 0.25
    min_foreground_fraction: float = 0.5
    """Of a proposal's area. Below it, the point selected the background."""
    max_overlap_fraction: float = 0.5
    """Of a proposal's area, with those already accepted."""
    min_area_fraction: float = 0.01
    """Of the foreground's area."""
    min_agreement: float = 1.3
    """A proposal's squared IoU with every proposal, summed; its own counts for 1."""
    min_duplicate_iou: float = 0.7
    """Proposals this similar to an accepted one are averaged with it."""
    min_gap_fraction: float = 0.1
    """Of the root of the foreground's area. A nearer component without a proposal is a part."""


def split_instances(
    segmenter: PromptSegmenter,
    image: np.ndarray,
    foreground_mask: np.ndarray,
    max_count: int,
    config: InstanceConfig | None = None,
) -> np.ndarray:
    """Label each object in `foreground_mask`, (height, width) bool, of the RGB `image`.

    Returns (height, width) uint8, where label 1 is the largest object. Every foreground pixel gets
    a label, except those of the objects after the `max_count` largest.
    """
    config = config or InstanceConfig()
    labels = np.zeros(foreground_mask.shape, np.uint8)
    if not foreground_mask.any():
        return labels
    roi = Roi.from_mask(foreground_mask).add_context(
        image.shape, config.roi_scale, config.min_roi_side_fraction
    )
    local_mask = roi.crop(foreground_mask)
    size = segmenter.config.input_size // 4
    coverage = cv2.resize(local_mask.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    coarse_mask = coverage >= coverage.max() / 2
    points = (
        (_sample_points(coarse_mask, config.point_count) + 0.5) * (roi.width, roi.height) / size
    )
    encoded = segmenter.embed(roi.crop(image)).full_frame
    proposals = np.stack([segmenter.predict_whole_object(encoded, (x, y)) for x, y in points])

    seeds = np.zeros(local_mask.shape, np.int32)
    max_logits = np.zeros(local_mask.shape, np.float32)
    for label, logits in enumerate(select_proposals(proposals, coarse_mask, config), 1):
        upsampled = roi.upsample_logits(logits)
        seeds[(upsampled > max_logits) & local_mask] = label
        np.maximum(max_logits, upsampled, out=max_logits)
    roi.crop(labels)[:] = _keep_largest(_fill_foreground(seeds, local_mask, config), max_count)
    return labels


def select_proposals(
    proposals: np.ndarray, foreground_mask: np.ndarray, config: InstanceConfig
) -> list[np.ndarray]:
    """Return the logits of each distinct object among (count, height, width) `proposals`."""
    masks = proposals[:, foreground_mask] > 0
    areas = masks.sum(axis=1)
    is_valid = areas >= config.min_foreground_fraction * (proposals > 0).sum(axis=(1, 2))
    is_valid &= areas >= config.min_area_fraction * masks.shape[1]
    proposals, masks, areas = proposals[is_valid], masks[is_valid], areas[is_valid]
    intersections = masks.astype(np.float32) @ masks.T.astype(np.float32)
    ious = intersections / (areas[:, None] + areas - intersections)
    agreements = (ious**2).sum(axis=1)
    accepted, occupied = [], np.zeros(masks.shape[1], bool)
    for index in np.argsort(-agreements, kind="stable"):
        overlap_fraction = occupied[masks[index]].mean()
        if (
            agreements[index] >= config.min_agreement
            and overlap_fraction <= config.max_overlap_fraction
        ):
            accepted.append(proposals[ious[index] >= config.min_duplicate_iou].mean(axis=0))
            occupied |= masks[index]
    return accepted


def _fill_foreground(seeds: np.ndarray, mask: np.ndarray, config: InstanceConfig) -> np.ndarray:
    """Give each pixel of `mask` the nearest seed's label, or its distant component a new one."""
    components, component_count = scipy.ndimage.label(mask, np.ones((3, 3)))
    if not seeds.any():
        return components
    distances, indices = scipy.ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    gaps = np.full(component_count + 1, np.inf)
    np.minimum.at(gaps, components[mask], distances[mask])
    area = np.count_nonzero(mask)
    is_object = (gaps > config.min_gap_fraction * np.sqrt(area)) & (
        np.bincount(components.ravel()) >= config.min_area_fraction * area
    )
    return np.where(is_object[components], seeds.max() + components, seeds[*indices]) * mask


def _keep_largest(labels: np.ndarray, max_count: int) -> np.ndarray:
    """Renumber `labels` by decreasing area; those after `max_count` become 0."""
    areas = np.bincount(labels.ravel())
    largest = np.argsort(-areas[1:], kind="stable")[:max_count] + 1
    mapping = np.zeros(len(areas), np.uint8)
    mapping[largest] = np.arange(1, len(largest) + 1)
    return mapping[labels]


def _sample_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` (x, y) pixels of `mask`: the innermost of each of equal-area cells."""
    depth = scipy.ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    pixels = np.argwhere(mask)
    cells = [pixels]
    while 2 * len(cells) <= min(count, len(pixels)):
        cells = [half for cell in cells for half in _bisect_cell(cell)]
    points = []
    for cell in cells:
        offsets = np.linalg.norm(cell - cell.mean(axis=0), axis=1)
        points.append(cell[np.argmax(depth[*cell.T] - offsets)])
    return np.array(points)[:, ::-1]


def _bisect_cell(pixels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(pixels[:, pixels.var(axis=0).argmax()], kind="stable")
    return np.array_split(pixels[order], 2)
