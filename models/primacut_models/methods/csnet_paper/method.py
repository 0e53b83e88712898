"""Each frame is scored in isolation, and NRF propagates the scores between frames (section 4.2)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from primacut_models.methods.backends import load_backend
from primacut_models.methods.base import FrameResult, InferenceContext, TrackRequest
from primacut_models.methods.csnet_paper.config import NETWORK_NAME, CSNetPaperConfig
from primacut_models.methods.csnet_paper.initialization import SuperpixelScores, initialize_scores
from primacut_models.methods.results import build_empty_result, build_frame_result
from primacut_models.ops import nrf
from primacut_models.ops.boxes import FULL_FRAME
from primacut_models.ops.confidence import compute_expected_iou
from primacut_models.ops.frames import OVERLAP_FRAME_COUNT, Frame
from primacut_models.ops.letterbox import ActiveArea, detect_active_box
from primacut_models.ops.parallel import Window, slide_window
from primacut_models.ops.resize import upsample_labels
from primacut_models.tracking.detections import (
    Detection,
    DetectionAnalysis,
    SampledFrame,
    extract_detections,
)
from primacut_models.tracking.label_assignment import assign_labels
from primacut_models.tracking.plan import ChunkPlan, PlannedFrame, build_chunk_plans
from primacut_models.tracking.sampling import sample_frames
from primacut_models.tracking.shot_detection import ShotFrame, ShotScanner


class FramePrediction(NamedTuple):
    planned: PlannedFrame
    initial: SuperpixelScores | None
    """None for a uniform frame."""


class CSNetPaperMethod:
    """The paper produces one mask. For several labels, its components are tracked by color."""

    analysis_type = DetectionAnalysis
    plan_type = ChunkPlan

    def __init__(self, context: InferenceContext) -> None:
        self._backend = load_backend(context, [NETWORK_NAME])
        self._threads = context.threads

    def analyze(
        self, frames: Iterable[Frame], config: CSNetPaperConfig, *, object_count: int
    ) -> DetectionAnalysis:
        def analyze_sample(window: Window[ShotFrame]) -> SampledFrame:
            frame = window.current.frame
            area = ActiveArea(frame, detect_active_box(frame))
            return SampledFrame(
                pts=frame.pts,
                time_seconds=frame.time_seconds,
                active_box=area.box,
                detections=self._detect_objects(area, config) if object_count > 1 else [],
            )

        scanner = ShotScanner(frames, self._threads)
        samples = sample_frames(scanner, config.sample_interval_seconds)
        sampled_frames = list(self._threads.map(analyze_sample, samples))
        return DetectionAnalysis(**dict(scanner.finish()), sampled_frames=sampled_frames)

    def track(
        self,
        analyses: Sequence[DetectionAnalysis],
        config: CSNetPaperConfig,
        request: TrackRequest,
        *,
        object_count: int,
    ) -> Iterator[ChunkPlan]:
        return build_chunk_plans(analyses, object_count, config.tracking, request.on_progress)

    def segment(
        self, frames: Iterable[Frame], plan: ChunkPlan, config: CSNetPaperConfig
    ) -> Iterator[FrameResult]:
        def predict_frame(planned: PlannedFrame) -> FramePrediction:
            if planned.plan.is_uniform:
                return FramePrediction(planned, None)
            initial = initialize_scores(planned.active_area, config, self._backend)
            return FramePrediction(planned, initial)

        predictions = self._threads.map(predict_frame, map(plan.attach_plan, frames))
        windows = slide_window(predictions, OVERLAP_FRAME_COUNT)
        chunk_windows = (item for item in windows if not item.current.planned.frame.is_overlap)
        return self._threads.map(partial(_refine_prediction, config=config), chunk_windows)

    def _detect_objects(self, area: ActiveArea, config: CSNetPaperConfig) -> list[Detection]:
        single_size = replace(config, input_sizes=config.input_sizes[:1])
        initial = initialize_scores(area, single_size, self._backend)
        importance = initial.superpixels.to_pixels(nrf.compute_importance(initial.scores))
        mask, speed = _binarize_importance(importance, config), np.zeros_like(importance)
        return extract_detections(
            mask, importance, speed, area.box, initial.build_color_map(), config.tracking
        )


def _refine_prediction(window: Window[FramePrediction], config: CSNetPaperConfig) -> FrameResult:
    planned, initial = window.current
    if initial is None:
        return build_empty_result(planned.frame)
    references = [
        (_compute_flow(initial, reference, config.k0), reference.scores)
        for _, reference in window.get_neighbors(*config.reference_offsets)
        if reference
    ]
    scores = nrf.propagate_scores(initial.scores, references, config.lambda_c)  # (9) to (11)
    refined = nrf.compute_importance(scores).astype(np.float32)
    importance = initial.superpixels.to_pixels(refined)  # (12)
    mask = _binarize_importance(importance, config)
    coarse_labels = mask.view(np.uint8)
    if len(planned.shot.embeddings) > 1:
        color_map = initial.build_color_map()
        coarse_labels = assign_labels(mask, FULL_FRAME, planned, color_map, config.tracking)
    labels = np.zeros(planned.frame.shape, np.uint8)
    active_labels = planned.shot.active_box.crop(labels)
    active_labels[:] = upsample_labels(coarse_labels, active_labels.shape)
    # Importance is a product of two probabilities.
    confidence = compute_expected_iou(np.sqrt(importance), mask)
    return build_frame_result(planned.frame, labels, confidence)


def _compute_flow(
    current: SuperpixelScores, reference: SuperpixelScores, k0: int
) -> nrf.ReversibleFlow:
    distances = cdist(current.features, reference.features, "cityblock").astype(np.float32)
    return nrf.compute_reversible_flow(nrf.find_neighbors(distances, k0), k0)  # (6) and (7)


def _binarize_importance(importance: np.ndarray, config: CSNetPaperConfig) -> np.ndarray:
    return nrf.apply_closing(importance) > nrf.compute_threshold(importance, config.threshold_ratio)
