"""Hyperparameters of the `sam2` method."""

from dataclasses import dataclass

from primacut_models.weights import list_network_digests

ALGORITHM_VERSION = 5


@dataclass(frozen=True)
class Sam2Config:
    input_size: int
    """The side of the network's square input in pixels, a multiple of 32."""
    recent_memory_count: int
    """Preceding frames that a prediction attends to, 6 at most."""
    prompt_memory_count: int
    """Prompted frames that a prediction attends to; the nearest are used."""
    max_roi_area_fraction: float = 0.5
    """An object whose ROI would be larger is tracked in the full frame; 0 disables ROIs."""
    roi_scale: float = 2.2
    min_roi_side_fraction: float = 0.22
    roi_shrink_factor: float = 0.92
    """The most that an ROI's side shrinks in a frame, so that it outlasts a partial occlusion."""
    sample_stride: int = 4
    """`track` visits one frame in this many."""


PRESETS = {
    "fast": Sam2Config(input_size=320, recent_memory_count=2, prompt_memory_count=2),
    "standard": Sam2Config(input_size=448, recent_memory_count=3, prompt_memory_count=2),
    # The published model.
    "best": Sam2Config(
        input_size=1024, recent_memory_count=6, prompt_memory_count=4, max_roi_area_fraction=0
    ),
}


def list_weight_digests() -> list[str]:
    return list_network_digests("sam2")
