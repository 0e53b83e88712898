"""Superpixel-level masks: the artifacts that `analyze` passes to `segment`."""

import math
from collections.abc import Iterable, Iterator
from typing import Self

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from primacut_models.methods.aco.passes import LabeledFrame
from primacut_models.ops.boxes import Box
from primacut_models.ops.confidence import compute_expected_iou
from primacut_models.ops.resize import resize_labels
from primacut_models.tracking.artifacts import Artifact, ChunkAnalysis

MATCHING_SHAPE = (90, 160)


class CoarseMask(Artifact):
    active_box: Box
    png: bytes
    confidence: float
    label_mapping: list[int]
    """For each value in `png`, its label in the whole shot."""

    @classmethod
    def from_frame(cls, frame: LabeledFrame, active_box: Box) -> Self:
        labels = frame.labels.astype(np.uint8)[frame.graph.node_indices]
        probability = frame.posteriors[1:].sum(0).clip(0, 1)
        return cls(
            active_box=active_box,
            png=cv2.imencode(".png", labels, (cv2.IMWRITE_PNG_COMPRESSION, 6))[1].tobytes(),
            confidence=compute_expected_iou(probability, frame.labels > 0),
            label_mapping=list(range(len(frame.distributions))),
        )

    def decode_labels(self) -> np.ndarray:
        values = cv2.imdecode(np.frombuffer(self.png, np.uint8), cv2.IMREAD_GRAYSCALE)
        return np.array(self.label_mapping, np.uint8).take(np.asarray(values))


class AcoAnalysis(ChunkAnalysis):
    masks: dict[int, CoarseMask]
    """By `pts`. Uniform frames have none."""


class AcoPlan(Artifact):
    masks: dict[int, CoarseMask]


def match_labels_across_chunks(analyses: Iterable[AcoAnalysis]) -> Iterator[AcoPlan]:
    """Each chunk numbers its objects independently: continue the numbering within a shot."""
    previous: CoarseMask | None = None
    for analysis in analyses:
        masks = dict(analysis.masks)
        shot_stop = min(analysis.shot_start_pts, default=math.inf)
        continuing_pts = [pts for pts in masks if pts < shot_stop]
        if previous and continuing_pts:
            update = {"label_mapping": _match_labels(masks[continuing_pts[0]], previous)}
            masks |= {pts: masks[pts].model_copy(update=update) for pts in continuing_pts}
        previous = next(reversed(masks.values()), previous)
        yield AcoPlan(masks=masks)


def _match_labels(current: CoarseMask, previous: CoarseMask) -> list[int]:
    intersections = np.zeros((len(current.label_mapping),) * 2)
    rows, columns = (
        resize_labels(mask.decode_labels(), *MATCHING_SHAPE) for mask in (current, previous)
    )
    np.add.at(intersections, (rows, columns), 1)
    return [0, *(1 + linear_sum_assignment(intersections[1:, 1:], maximize=True)[1]).tolist()]
