"""The values that the stages of `csnet` exchange. Boxes are fractions of the full frame."""

from typing import NamedTuple

import numpy as np

from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.boxes import Box
from primacut_models.tracking.artifacts import Artifact, ChunkAnalysis
from primacut_models.tracking.consensus import SuperpixelMap
from primacut_models.tracking.interpolation import TrackBox


class FrameAnalysis(Artifact):
    """A sampled frame. Its maps are (height, width) uint8, and cover `active_box`."""

    pts: int
    time_seconds: float
    active_box: Box
    jpeg: bytes
    """The full frame, so that `track` need not decode the video."""
    saliency: SuperpixelMap
    speed: np.ndarray
    """Residual speed, where 255 is 1."""
    static_saliency: np.ndarray | None
    """With several objects: the probability without motion, in which static objects count too."""


class CSNetAnalysis(ChunkAnalysis):
    frame_shape: tuple[int, int]
    sampled_frames: list[FrameAnalysis]


class ObjectMemory(NamedTuple):
    """The arrays of `modeling.object_memory.Memory`, with a batch dimension of 1."""

    keys: np.ndarray
    masks: np.ndarray
    kinds: np.ndarray


class PlannedObject(NamedTuple):
    track_box: TrackBox
    expected_area: float
    """As a fraction of the frame, from the adjacent sampled frames."""
    saliency_fraction: float = 1.0
    """Likewise; see `TrackedMask`."""
    prior: BoxMask | None = None
    """In a shot with several objects: the mask, interpolated from those frames."""


class FramePlan(Artifact):
    span_index: int
    objects: list[PlannedObject]
    lost_labels: tuple[int, ...] = ()
    """Objects that vanished without leaving the frame."""
    empty_confidence: float = 1.0
    """The confidence of the frame if it has no object."""
    supplied_masks: dict[int, np.ndarray] = {}  # noqa: RUF012
    """By label: a prompt's mask at display size, from `np.packbits`."""


class SpanPlan(Artifact):
    """A part of a shot whose frames read the same memories."""

    active_box: Box
    memories: dict[int, ObjectMemory]
    """By label."""


class CSNetPlan(Artifact):
    spans: dict[int, SpanPlan]
    frames: dict[int, FramePlan]
    """By `pts`, for the chunk's frames and one overlap frame on each side."""
