"""`analyze` runs both passes over superpixels; `segment` refines the result to pixels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby

import numpy as np

from primacut_models.methods.aco.coarse_masks import (
    AcoAnalysis,
    AcoPlan,
    CoarseMask,
    match_labels_across_chunks,
)
from primacut_models.methods.aco.config import AcoConfig
from primacut_models.methods.aco.frame_graph import (
    build_frame_graph,
    compute_adjacent_flows,
    extract_superpixels,
)
from primacut_models.methods.aco.passes import run_passes
from primacut_models.methods.aco.refinement import refine_labels
from primacut_models.methods.base import FrameResult, InferenceContext, TrackRequest
from primacut_models.methods.results import build_empty_result, build_frame_result
from primacut_models.ops.boxes import Box
from primacut_models.ops.frames import Frame
from primacut_models.ops.letterbox import ActiveArea, detect_active_box
from primacut_models.ops.optical_flow import MIN_FLOW_SIDE
from primacut_models.ops.parallel import slide_window
from primacut_models.ops.resize import compute_shape, resize_image, upsample_labels
from primacut_models.tracking.shot_detection import ShotScanner


class AcoMethod:
    analysis_type = AcoAnalysis
    plan_type = AcoPlan

    def __init__(self, context: InferenceContext) -> None:
        self._threads = context.threads

    def analyze(
        self, frames: Iterable[Frame], config: AcoConfig, *, object_count: int
    ) -> AcoAnalysis:
        scanner = ShotScanner(frames, self._threads)
        masks: dict[int, CoarseMask] = {}
        for _, shot in groupby(scanner, lambda item: item.shot_index):
            masks |= self._label_shot((item.frame for item in shot), config, object_count)
        chunk = scanner.finish()
        chunk_masks = {pts: masks[pts] for pts in chunk.frame_pts if pts in masks}
        return AcoAnalysis(**dict(chunk), masks=chunk_masks)

    def track(
        self,
        analyses: Sequence[AcoAnalysis],
        config: AcoConfig,
        request: TrackRequest,
        *,
        object_count: int,
    ) -> Iterator[AcoPlan]:
        return match_labels_across_chunks(analyses)

    def segment(
        self, frames: Iterable[Frame], plan: AcoPlan, config: AcoConfig
    ) -> Iterator[FrameResult]:
        return self._threads.map(
            lambda frame: _refine_mask(frame, plan.masks.get(frame.pts), config),
            (frame for frame in frames if not frame.is_overlap),
        )

    def _label_shot(
        self, frames: Iterator[Frame], config: AcoConfig, object_count: int
    ) -> dict[int, CoarseMask]:
        first = next(frames)
        box = detect_active_box(first)
        superpixel_frames = self._threads.map(
            lambda frame: extract_superpixels(frame.pts, _read_image(frame, box, config), config),
            chain([first], frames),
        )
        motion_frames = self._threads.map(
            partial(compute_adjacent_flows, config=config), slide_window(superpixel_frames, 1)
        )
        windows = slide_window(motion_frames, config.trajectory_frame_count)
        graphs = self._threads.map(partial(build_frame_graph, config=config), windows)
        return {
            labeled.graph.pts: CoarseMask.from_frame(labeled, box)
            for labeled in run_passes(graphs, object_count, config)
        }


def _read_image(frame: Frame, box: Box, config: AcoConfig) -> np.ndarray:
    area = ActiveArea(frame, box)
    height, width = area.shape
    shape = compute_shape(width / height, config.working_pixel_count, min_side=MIN_FLOW_SIDE)
    return resize_image(area.to_rgb(config.working_pixel_count), *shape)


def _refine_mask(frame: Frame, mask: CoarseMask | None, config: AcoConfig) -> FrameResult:
    if mask is None:
        return build_empty_result(frame)
    image = _read_image(frame, mask.active_box, config)
    refined = refine_labels(image, mask.decode_labels(), config)
    labels = np.zeros(frame.shape, np.uint8)
    active_labels = mask.active_box.crop(labels)
    active_labels[:] = upsample_labels(refined, active_labels.shape)
    return build_frame_result(frame, labels, mask.confidence)
