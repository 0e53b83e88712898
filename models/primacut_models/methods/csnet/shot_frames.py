"""Access to a shot's sampled frames, in bounded memory, and the network's view of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.inference.backend import InferenceBackend
from primacut_models.methods.base import InferenceContext
from primacut_models.methods.csnet.artifacts import FrameAnalysis, ObjectMemory
from primacut_models.methods.csnet.config import CSNetConfig
from primacut_models.methods.csnet.roi_predictor import EMPTY_MEMORY, RoiPredictor
from primacut_models.ops.arrays import Array
from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.boxes import Box
from primacut_models.ops.network_inputs import (
    AUTOMATIC_ENTRY,
    CELLS_PER_PATCH,
    PROMPT_ENTRY,
    group_cells,
)
from primacut_models.ops.resize import resize_image
from primacut_models.tracking.detections import normalize_embedding


class Sample(NamedTuple):
    """A sampled frame, or a frame with a prompt."""

    pts: int
    time_seconds: float
    load_jpeg: Callable[[], bytes]
    load_analysis: Callable[[], FrameAnalysis] | None
    """None for a frame that only a prompt selected."""


class TrackedMask(NamedTuple):
    mask: BoxMask
    score: float
    """How well the frame would serve as a memory entry; higher is better."""
    is_rough: bool = False
    """Whether it comes from the full frame, and is refined before it becomes an entry."""
    is_prompt: bool = False
    saliency_fraction: float = 1.0
    """With no prompt: how much of what is salient in the frame the mask holds."""


# One object's masks, by index in `ShotFrames.samples`.
type ObjectTrack = dict[int, TrackedMask]


class MemoryEntry(NamedTuple):
    keys: np.ndarray
    cells: np.ndarray
    is_prompt: bool

    def pool_embedding(self) -> np.ndarray:
        """Return the mean key of the object, at unit length."""
        return normalize_embedding(self.cells.mean(1) @ self.keys)


class SamplePrediction(NamedTuple):
    roi: Box
    mask: np.ndarray
    """(size, size) bool, over `roi`."""
    keys: np.ndarray
    predicted_iou: float

    def to_mask(self) -> BoxMask | None:
        return BoxMask.from_mask(self.mask, self.roi) if self.mask.any() else None

    def to_entry(self) -> MemoryEntry:
        size = (math.isqrt(len(self.keys)) * CELLS_PER_PATCH,) * 2
        cells = cv2.resize(self.mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        return MemoryEntry(self.keys, group_cells(cells), is_prompt=False)


@dataclass(frozen=True)
class ShotFrames:
    samples: Sequence[Sample]
    frame_shape: tuple[int, int]
    active_box: Box
    context: InferenceContext
    backend: InferenceBackend
    config: CSNetConfig
    on_progress: Callable[[], object]

    def read_image(self, index: int) -> np.ndarray:
        jpeg = np.frombuffer(self.samples[index].load_jpeg(), np.uint8)
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

    def predict_mask(
        self,
        image: np.ndarray,
        box: Box,
        entries: Sequence[MemoryEntry],
        prior: BoxMask | None = None,
    ) -> SamplePrediction:
        """Segment the object near `box` of an RGB `image` that `entries` or `prior` describe."""

        def crop_rois(rois: Sequence[Box], size: int) -> Array:
            return backend.to_device(resize_image(rois[0].crop(image), size, size)[None])

        backend, shape = self.backend, (image.shape[0], image.shape[1])
        predictor = RoiPredictor(backend, self.config.memory_roi, shape, self.active_box)
        memory, priors = stack_entries(entries), None if prior is None else [prior]
        (roi,), (statistics,), output = predictor.predict(crop_rois, [box], memory, priors)
        logits, keys = backend.to_host(output.logits)[0], backend.to_host(output.keys)[0]
        return SamplePrediction(roi, logits > 0, keys, statistics.predicted_iou)

    def build_entry(self, image: np.ndarray, tracked: TrackedMask) -> MemoryEntry:
        """Return the entry that holds exactly this mask."""
        roi, _, keys, _ = self.predict_mask(image, tracked.mask.box, [], tracked.mask)
        cell_count = math.isqrt(len(keys)) * CELLS_PER_PATCH
        cells = tracked.mask.render(roi, (cell_count, cell_count))
        return MemoryEntry(keys, group_cells(cells), tracked.is_prompt)


def build_seed(mask: np.ndarray) -> TrackedMask:
    """Wrap a prompt's non-empty bool mask, which covers the full frame."""
    return TrackedMask(BoxMask.from_mask(mask), 1.0, is_prompt=True)


def stack_entries(entries: Sequence[MemoryEntry], dtype: type = np.float32) -> ObjectMemory:
    if not entries:
        return EMPTY_MEMORY
    keys, cells, is_prompt = zip(*entries, strict=True)
    kinds = np.where(is_prompt, PROMPT_ENTRY, AUTOMATIC_ENTRY)
    return ObjectMemory(*(np.array([each], dtype) for each in (keys, cells, kinds)))
