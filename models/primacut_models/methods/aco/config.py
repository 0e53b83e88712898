"""The hyperparameters of `aco`."""

from dataclasses import dataclass

import cv2

from primacut_models.ops.frames import OVERLAP_FRAME_COUNT
from primacut_models.ops.optical_flow import FlowConfig

ALGORITHM_VERSION = 2
FINE_FLOW = FlowConfig(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM, finest_scale=0, patch_size=6)


@dataclass(frozen=True)
class AcoConfig:
    working_pixel_count: int = 90_000
    flow: FlowConfig = FINE_FLOW
    trajectory_frame_count: int = OVERLAP_FRAME_COUNT
    """Motion is the displacement over this many frames. In one, a slow object's is mostly noise."""

    # Section 3.1: graphs
    superpixel_count: int = 1000
    compactness: float = 20.0
    slic_iteration_count: int = 4
    min_fragment_percent: int = 25
    """SLIC's disconnected fragments below this size are merged into a neighbor."""
    sigma_squared: float = 0.01
    min_color_range: float = 4.0
    """In CIELAB units. Smaller distances are noise, which scaling to [0, 1] must not amplify."""
    min_flow_range: float = 1.0
    """The same for displacements, in pixels."""
    foreground_self_weight: float = 2.0
    background_self_weight: float = 1.0

    # Section 3.2: initial distributions
    flow_weight: float = 0.7
    ranking_sigma_squared: float = 0.007
    background_alpha: float = 0.975
    foreground_alpha: float = 0.95
    query_sharpness: float = 4.0
    center_prior_weight: float = 1.5
    """The foreground query falls by this many nats from the image's center to its edges."""

    # Sections 3.3 and 3.4: the energy, and the passes
    gamma: float = 0.2
    delta: float = 0.01
    foreground_prior_scale: float = 0.8
    """Multiplies equation 19's prior of each object."""
    min_confidence_ratio: float = 0.05
    """Every node has this fraction of the largest confidence, so that an error can be undone."""
    backward_pass_frame_count: int = 120
    """The backward pass starts after this many frames, which bounds the memory."""

    # Section 4: several objects
    multi_object_delta: float = 0.002
    """Every object repels the background, so `delta` would make them spread into it."""
    multi_object_confidence_ratio: float = 0.005
    """With `min_confidence_ratio`, a faint object's label would move to the most distinct one."""
    cluster_weight_exponent: float = 3.0
    """k-means samples r_f to this power, since much of r_f's mass lies on the background."""

    # Section 3.5: refinement. The diameters, in pixels, bound how far the boundary moves.
    dilation_size: int = 17
    erosion_size: int = 11
    refinement_box_scale: float = 1.15


PRESETS = {
    "fast": AcoConfig(flow=FlowConfig(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM, finest_scale=1)),
    "standard": AcoConfig(),
    # Twice the pixels give sharper flow. The lengths in pixels grow with the image.
    "best": AcoConfig(
        working_pixel_count=180_000, min_flow_range=1.4, dilation_size=23, erosion_size=15
    ),
}


def list_weight_digests() -> list[str]:
    return []
