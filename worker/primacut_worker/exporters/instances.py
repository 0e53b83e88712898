"""Objects, tracks and classes, as the annotation formats describe them."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.context import ExportContext

DESCRIPTION = "Model-labelled by Primacut"


class Instance(NamedTuple):
    """One object in one frame. `box` is x, y, width, height; `mask` is boolean, cropped to it."""

    label: int
    box: tuple[int, int, int, int]
    mask: np.ndarray


class LabelMap:
    """Maps a job's labels to classes and to track ids."""

    def __init__(self, context: ExportContext) -> None:
        options = context.options
        possible_labels = options.get_possible_labels()
        self._shots = context.manifest.shots
        self._max_label = possible_labels[-1]
        self._names = {
            label: options.get_class_name(label) for label in options.keep_labels or possible_labels
        }
        self.labels = list(self._names)
        self.class_names = list(dict.fromkeys(self._names.values()))

    def get_class_name(self, label: int) -> str:
        return self._names[label]

    def get_class_id(self, label: int) -> int:
        """Return the position of the label's class in `class_names`, counted from 1."""
        return self.class_names.index(self._names[label]) + 1

    def get_track_id(self, frame_index: int, label: int) -> int:
        """A label identifies an object only within a shot, so each shot has its own track ids."""
        shot_index = bisect_right(self._shots, frame_index, key=lambda shot: shot.first_frame) - 1
        return shot_index * self._max_label + label

    def list_coco_categories(self) -> list[dict[str, Any]]:
        return [
            {"id": class_id, "name": name, "supercategory": "object"}
            for class_id, name in enumerate(self.class_names, 1)
        ]


def find_instances(labels: np.ndarray) -> Iterator[Instance]:
    """Yield the objects in (height, width) uint8 `labels`, in ascending order of label."""
    left, top, width, height = cv2.boundingRect(labels)
    roi = labels[top : top + height, left : left + width]
    for label in range(1, int(roi.max(initial=0)) + 1):
        mask = roi == label
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        if width:
            box = left + x, top + y, width, height
            yield Instance(label, box, mask[y : y + height, x : x + width])


def get_confidence(entry: FrameEntry, label: int) -> float:
    """Return an object's confidence. Manifest version 1 has only the frame's."""
    confidences = (item.confidence for item in entry.objects or () if item.label == label)
    return next(confidences, entry.confidence)


def compute_run_lengths(pixels: np.ndarray, *, offset: int = 0, size: int = 0) -> np.ndarray:
    """Run-length encode a 1-D boolean array. The first run is of False, and may be empty.

    Args:
        pixels: The values.
        offset: The number of False values to prepend.
        size: The total length to pad to with False.
    """
    edges = offset + np.flatnonzero(np.diff(pixels, prepend=False, append=False))
    runs = np.diff(edges, prepend=0, append=max(size, offset + len(pixels)))
    return np.trim_zeros(runs, "b")


def encode_coco_instance(instance: Instance, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return COCO's `segmentation`, `area` and `bbox`, for a frame of `shape` (height, width)."""
    frame_height, frame_width = shape
    left, top, width, height = instance.box
    # COCO's runs go down the columns.
    columns = np.zeros((width, frame_height), bool)
    columns[:, top : top + height] = cv2.transpose(instance.mask.view(np.uint8))
    runs = compute_run_lengths(
        columns.ravel(), offset=left * frame_height, size=frame_height * frame_width
    )
    return {
        "segmentation": {"size": [frame_height, frame_width], "counts": _compress_runs(runs)},
        "area": int(runs[1::2].sum()),
        "bbox": instance.box,
    }


def _compress_runs(runs: np.ndarray) -> str:
    """COCO's compressed RLE: each run minus the run two before it, five bits to a character."""
    deltas = runs.copy()
    deltas[3:] -= runs[1:-2]
    shifted = deltas[:, None] >> (5 * np.arange(7))
    digits, remainders = shifted & 31, shifted >> 5
    has_more = np.logical_and.accumulate(remainders != np.where(digits & 16, -1, 0), axis=1)
    is_written = np.c_[np.ones(len(deltas), bool), has_more[:, :-1]]
    return (48 + digits + 32 * has_more)[is_written].astype(np.uint8).tobytes().decode()
