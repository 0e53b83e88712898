"""The hyperparameters of `csnet`. The `quality` presets and the ablations are instances."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from primacut_models.tracking.config import TrackingConfig
from primacut_models.tracking.consensus import ConsensusConfig
from primacut_models.weights import list_network_digests

ALGORITHM_VERSION = 6


class NetworkPass(NamedTuple):
    grid_size: int
    """The patches along each side of the ROI."""
    is_mirrored: bool = False


class RoiConfig(NamedTuple):
    size: int
    """The side of the crop in pixels, a multiple of 8. Its logits have half as many."""
    passes: tuple[NetworkPass, ...]
    """Their logits are averaged. The first gives the keys and is not mirrored."""
    box_scale: float = 1.06
    padding: float = 0.02
    """Added to each side's length, as a fraction of the frame, for the error of interpolation."""
    max_stretch: float = 2.4
    min_side_pixels: int = 48
    min_edge_coverage: float = 0.06
    """A mask that covers this much of an edge is truncated by the ROI, which then grows there."""
    growth: float = 0.35
    max_growth_count: int = 2
    use_memory: bool = True
    """Without it, the network takes whatever is salient in the crop, as in a full frame."""


def build_memory_roi(grid_size: int) -> RoiConfig:
    """Wider than a frame's ROI, so that the memory knows the object's surroundings."""
    return RoiConfig(24 * grid_size, (NetworkPass(grid_size),), box_scale=1.11, max_stretch=1.8)


@dataclass(frozen=True)
class CSNetConfig:
    # analyze
    sample_interval_seconds: float = 0.4
    full_frame_patch_count: int = 400
    stored_image_pixel_count: int = 960 * 540
    """The size of the JPEG that `track` gets of each sampled frame."""

    # track
    min_detection_score: float = 0.41
    """Low, to favor recall: building the memory rejects false positives."""
    min_part_score: float = 0.5
    """A detection extends into connected pixels with this score: a jacket, a spout, chair legs."""
    consensus: ConsensusConfig = field(default_factory=ConsensusConfig)
    tracking: TrackingConfig = field(
        default=TrackingConfig(outlier_containment_fraction=math.inf, acceleration_margin=0.28)
    )
    """A box that is suddenly large is kept: the memory rejects whatever else is in it."""
    memory_roi: RoiConfig = field(default=build_memory_roi(16))
    memory_seconds: float = 10.0
    """A long shot has a memory for each span of about this length."""
    memory_entry_count: int = 6
    prompt_entry_count: int = 3
    memory_refinement_count: int = 1
    """How often each entry is segmented again with the others as its memory."""
    search_box_scale: float = 2.0
    min_found_iou: float = 0.5
    """Where an object may be absent, a mask with a lower predicted IoU is discarded."""
    min_found_similarity: float = 0.62
    """Likewise, for the cosine between the mask's mean key and that of any entry."""
    min_instance_fraction: float = 0.08
    """With several objects: the area, relative to the largest object, that can earn a label."""

    # segment
    frame_roi: RoiConfig = field(default=RoiConfig(360, (NetworkPass(15),), min_edge_coverage=0.12))
    logit_threshold: float = 0.2
    """The IoU loss makes masks a little large. The memory is cut at 0, to keep doubtful parts."""
    prior_weight: float = 3.0
    """How much the adjacent sampled frames' masks count, where two objects claim a pixel."""
    use_temporal_fusion: bool = True


PRESETS = {
    "fast": CSNetConfig(
        sample_interval_seconds=0.6,
        full_frame_patch_count=252,
        memory_roi=build_memory_roi(12),
        memory_entry_count=4,
        memory_refinement_count=0,
        frame_roi=RoiConfig(200, (NetworkPass(9),), min_edge_coverage=0.25),
        logit_threshold=0.0,
    ),
    "standard": CSNetConfig(),
    "best": CSNetConfig(
        sample_interval_seconds=0.24,
        full_frame_patch_count=576,
        stored_image_pixel_count=1280 * 720,
        memory_roi=build_memory_roi(20),
        memory_seconds=4.0,
        memory_entry_count=10,
        frame_roi=RoiConfig(624, (NetworkPass(26), NetworkPass(20, is_mirrored=True))),
        logit_threshold=0.4,
    ),
}
ABLATIONS = {
    "without-memory": CSNetConfig(frame_roi=CSNetConfig.frame_roi._replace(use_memory=False)),
    "without-nrf": CSNetConfig(
        consensus=ConsensusConfig(shot_reference_count=0, local_reference_offsets=())
    ),
    "without-fusion": CSNetConfig(use_temporal_fusion=False),
}


def list_weight_digests() -> list[str]:
    """SAM 2.1 turns prompts into masks, and separates objects that touch."""
    return [*list_network_digests("csnet"), *list_network_digests("sam2")]
