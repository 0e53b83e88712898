"""The segment stage: a mask for every frame, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import batched, chain, groupby
from typing import NamedTuple

import numpy as np

from primacut_models.inference.backend import InferenceBackend, RoiLogits
from primacut_models.methods.base import FrameResult, ObjectResult
from primacut_models.methods.csnet.artifacts import CSNetPlan, FramePlan, ObjectMemory
from primacut_models.methods.csnet.confidence import estimate_confidence
from primacut_models.methods.csnet.config import CSNetConfig
from primacut_models.methods.csnet.roi_predictor import RoiPrediction, RoiPredictor
from primacut_models.methods.results import measure_objects
from primacut_models.ops.arrays import Array
from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.frames import Frame
from primacut_models.ops.parallel import Window, slide_window

# Bounds a batch of large frames, which the host holds several of.
MAX_BATCH_PIXEL_COUNT = 16 * 1920 * 1080
CONTESTED_LOGIT = 2.0


class BatchPrediction(NamedTuple):
    """Consecutive frames that have the same objects. It no longer holds their pixels."""

    frame_pts: list[int]
    is_overlap: bool
    frame_shape: tuple[int, int]
    objects: dict[int, RoiPrediction]
    """By label, in the order of `FramePlan.objects`."""


def segment_frames(
    frames: Iterable[Frame], plan: CSNetPlan, config: CSNetConfig, backend: InferenceBackend
) -> Iterator[FrameResult]:
    """Segment the frames of one shot."""

    @cache
    def load_memory(span_index: int, label: int) -> ObjectMemory:
        return ObjectMemory(*map(backend.to_device, plan.spans[span_index].memories[label]))

    def predict_batch(batch: Sequence[Frame]) -> BatchPrediction:
        plans, shape = [plan.frames[frame.pts] for frame in batch], batch[0].shape
        span_index, objects = plans[0].span_index, {}
        if plans[0].objects:
            crop_rois = partial(backend.crop_frames, backend.load_frames(batch))
            active_box = plan.spans[span_index].active_box
            predictor = RoiPredictor(backend, config.frame_roi, shape, active_box)
            for position, planned in enumerate(plans[0].objects):
                label = planned.track_box.label
                boxes = [each.objects[position].track_box.box for each in plans]
                objects[label] = predictor.predict(crop_rois, boxes, load_memory(span_index, label))
        return BatchPrediction([frame.pts for frame in batch], batch[0].is_overlap, shape, objects)

    predictions = backend.map_batches(predict_batch, _group_frames(frames, plan, backend))
    windows = (each for each in slide_window(predictions, 1) if not each.current.is_overlap)
    finish = partial(_finish_batch, plan=plan, config=config, backend=backend)
    return chain.from_iterable(backend.map_batches(finish, windows))


def _group_frames(
    frames: Iterable[Frame], plan: CSNetPlan, backend: InferenceBackend
) -> Iterator[tuple[Frame, ...]]:
    def get_batch_key(frame: Frame) -> tuple[tuple[int, int], object]:
        frame_plan = plan.frames[frame.pts]
        labels = [each.track_box.label for each in frame_plan.objects]
        return frame.shape, (frame.is_overlap, frame_plan.span_index, labels)

    planned_frames = (frame for frame in frames if frame.pts in plan.frames)
    for ((height, width), _), group in groupby(planned_frames, get_batch_key):
        size = min(backend.batch_size, max(MAX_BATCH_PIXEL_COUNT // (height * width), 1))
        yield from batched(group, size, strict=False)


def _finish_batch(
    window: Window[BatchPrediction],
    *,
    plan: CSNetPlan,
    config: CSNetConfig,
    backend: InferenceBackend,
) -> list[FrameResult]:
    batch = window.current
    plans = [plan.frames[pts] for pts in batch.frame_pts]
    objects = []
    for position, (label, prediction) in enumerate(batch.objects.items()):
        use_fusion = config.use_temporal_fusion
        logits = _fuse_logits(window, label, backend) if use_fusion else prediction.output.logits
        logits = logits - config.logit_threshold
        if len(batch.objects) > 1:
            priors = [each.objects[position].prior for each in plans]
            logits = _weigh_claims(logits, prediction, priors, backend, config.prior_weight)
        is_found = [
            each.objects[position].track_box.is_detected
            or statistics.predicted_iou >= config.min_found_iou
            for each, statistics in zip(plans, prediction.statistics, strict=True)
        ]
        if not all(is_found):
            logits = logits * backend.to_device(np.array(is_found))[:, None, None]
        objects.append(RoiLogits(label, prediction.rois, logits))
    if objects:
        all_labels, all_extents = backend.paste_masks(objects, batch.frame_shape)
    else:
        all_labels = np.zeros((len(plans), *batch.frame_shape), np.uint8)
        all_extents = np.zeros((len(plans), 0, 5), int)

    results = []
    for index, (labels, extents) in enumerate(zip(all_labels, all_extents.tolist(), strict=True)):
        found, empty_confidences = [], {}
        for planned, prediction, (pixel_count, *box) in zip(
            plans[index].objects, batch.objects.values(), extents, strict=True
        ):
            label, area = planned.track_box.label, pixel_count / labels.size
            confidence = estimate_confidence(prediction.statistics[index], area, planned)
            if pixel_count:
                found.append(ObjectResult(label, pixel_count, tuple(box), confidence))
            elif planned.track_box.is_detected:
                empty_confidences[label] = confidence
        pts = batch.frame_pts[index]
        results.append(_build_result(pts, labels, found, empty_confidences, plans[index]))
    return results


def _weigh_claims(
    logits: Array,
    prediction: RoiPrediction,
    priors: Sequence[BoxMask | None],
    backend: InferenceBackend,
    prior_weight: float,
) -> Array:
    """Scale logits, without moving the outline, so that the highest is the right object's.

    Where two objects both claim a pixel, their logits say little about which is right.
    """
    pairs = zip(priors, prediction.rois, strict=True)
    rendered = [prior.render(roi, logits.shape[1:]) for prior, roi in pairs if prior]
    weights = (
        backend.to_device(1 + prior_weight * np.stack(rendered)) * prediction.output.affinity**4
    )
    return logits.clip(-CONTESTED_LOGIT, CONTESTED_LOGIT) * weights


def _fuse_logits(window: Window[BatchPrediction], label: int, backend: InferenceBackend) -> Array:
    """Smooth a batch's logits over time. A missing neighbor is replaced by the frame itself."""
    current = window.current.objects[label]
    neighbors = {offset: batch.objects.get(label) for offset, batch in window.neighbors.items()}
    earlier, later = neighbors.get(-1), neighbors.get(1)

    def extend(field: str) -> Array:
        values = getattr(current.output, field)
        first = getattr(earlier.output, field)[-1:] if earlier else values[:1]
        last = getattr(later.output, field)[:1] if later else values[-1:]
        return backend.xp.concatenate([first, values, last])

    return backend.run("temporal_fusion", extend("logits"), extend("thumbnails"))[0]


def _build_result(
    pts: int,
    labels: np.ndarray,
    found: list[ObjectResult],
    missed_confidences: dict[int, float],
    plan: FramePlan,
) -> FrameResult:
    if plan.supplied_masks:
        labels = _apply_supplied_masks(labels, plan.supplied_masks)
        confidences = {each.label: each.confidence for each in found}
        confidences |= dict.fromkeys(plan.supplied_masks, 1.0)
        found = [
            each._replace(confidence=confidences[each.label])
            for each in measure_objects(labels, 1.0)
        ]
    present = {each.label for each in found} | plan.supplied_masks.keys()
    lost_labels = sorted({*missed_confidences, *plan.lost_labels} - present)
    values = [each.confidence for each in found]
    values += [missed_confidences.get(label, plan.empty_confidence) for label in lost_labels]
    confidence = sum(values) / len(values) if values else plan.empty_confidence
    return FrameResult(pts, labels, confidence, tuple(found), tuple(lost_labels))


def _apply_supplied_masks(labels: np.ndarray, packed_masks: dict[int, np.ndarray]) -> np.ndarray:
    """Give each supplied label exactly its mask. Where two overlap, the lower label wins."""
    labels = np.where(np.isin(labels, list(packed_masks)), np.uint8(0), labels)
    for label in sorted(packed_masks, reverse=True):
        mask = np.unpackbits(packed_masks[label], count=labels.size).reshape(labels.shape)
        labels[mask > 0] = label
    return labels
