"""What `track` passes to `segment`."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import cv2
import numpy as np

from primacut_models.methods.sam2.roi import Roi
from primacut_models.tracking.artifacts import Artifact


class PromptMemory(Artifact):
    """One object on one prompted frame. Memories are (64, S/16, S/16) float16."""

    frame_index: int
    box: Roi
    full_frame_memory: np.ndarray
    roi_memory: np.ndarray | None
    """None if the object is too large for an ROI."""
    object_pointer: np.ndarray


class KnownMask(NamedTuple):
    """A mask that `segment` returns in place of a prediction, and then tracks from."""

    pts: int
    label: int
    origin: Literal["supplied", "prompted", "tracked"]
    png: bytes
    confidence: float


class SpanPlan(Artifact):
    """A span is the part of one shot that lies in one chunk."""

    first_pts: int
    first_frame_index: int
    known_masks: list[KnownMask]
    """Includes every object on the span's first frame."""
    prompt_memories: dict[int, list[PromptMemory]]
    """By label."""


class Sam2Plan(Artifact):
    spans: list[SpanPlan]
    uniform_pts: list[int]


def select_nearest_memories(
    memories: Iterable[PromptMemory], frame_index: int, count: int
) -> list[PromptMemory]:
    def compute_order(memory: PromptMemory) -> tuple[int, int]:
        return abs(memory.frame_index - frame_index), memory.frame_index

    return sorted(memories, key=compute_order)[:count]


def encode_png(mask: np.ndarray) -> bytes:
    return cv2.imencode(".png", mask.view(np.uint8), (cv2.IMWRITE_PNG_BILEVEL, 1))[1].tobytes()


def decode_png(png: bytes) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert pixels is not None
    return pixels > 0
