"""Finds a shot's primary object with no prompt: consensus, association, then selection."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from primacut_models.methods.csnet.artifacts import FrameAnalysis
from primacut_models.methods.csnet.shot_frames import ObjectTrack, ShotFrames, TrackedMask
from primacut_models.ops.box_masks import GRID_SIZE, BoxMask, merge_masks
from primacut_models.ops.nrf import apply_closing
from primacut_models.ops.parallel import Window, slide_window
from primacut_models.tracking.association import associate_detections
from primacut_models.tracking.consensus import SuperpixelMap, compute_consensus
from primacut_models.tracking.detections import (
    Detection,
    SampledFrame,
    build_detection,
    list_components,
    normalize_embedding,
)
from primacut_models.tracking.selection import select_primary_tracks

NOISE_PROBABILITY = 0.1


class MaskDetection(Detection):
    packed_cells: np.ndarray
    """The cells of its `BoxMask`, as bits, since a long shot holds many detections."""
    support: float
    """See `Consensus.support`."""
    saliency_fraction: float

    def unpack_mask(self) -> BoxMask:
        return BoxMask(self.box, 255 * np.unpackbits(self.packed_cells).reshape(GRID_SIZE, -1))


class Discovery(NamedTuple):
    track: ObjectTrack
    peak_probabilities: dict[int, float]
    """By sample index: the highest saliency anywhere in the frame."""


def discover_primary_object(shot: ShotFrames) -> Discovery:
    config = shot.config
    loaders = {i: each.load_analysis for i, each in enumerate(shot.samples) if each.load_analysis}
    indices = list(loaders)
    count = min(config.consensus.shot_reference_count, len(indices))
    spread = (loaders[indices[i]]() for i in np.linspace(0, len(indices) - 1, count, dtype=int))
    shot_references = {analysis.pts: analysis.saliency for analysis in spread}

    def load_analyses() -> Iterator[FrameAnalysis]:
        for load_analysis in loaders.values():
            shot.on_progress()
            yield load_analysis()

    def detect_objects(window: Window[FrameAnalysis]) -> tuple[SampledFrame, float]:
        neighbors = window.get_neighbors(*config.consensus.local_reference_offsets)
        references = shot_references | {each.pts: each.saliency for each in neighbors}
        references.pop(window.current.pts, None)
        return _detect_objects(window.current, list(references.values()), shot)

    radius = max(config.consensus.local_reference_offsets, default=0)
    results = list(shot.context.threads.map(detect_objects, slide_window(load_analyses(), radius)))
    frames = [frame for frame, _ in results]
    tracks = associate_detections(frames, config.tracking)
    times_seconds = [frame.time_seconds for frame in frames]
    parts: dict[int, list[MaskDetection]] = defaultdict(list)
    for track in select_primary_tracks(tracks, times_seconds, 1, config.tracking):
        for position, detection in track.detections.items():
            assert isinstance(detection, MaskDetection)
            parts[indices[position]].append(detection)
    return Discovery(
        {index: _merge_detections(parts[index]) for index in sorted(parts)},
        {index: peak for index, (_, peak) in zip(indices, results, strict=True)},
    )


def _detect_objects(
    analysis: FrameAnalysis, references: list[SuperpixelMap], shot: ShotFrames
) -> tuple[SampledFrame, float]:
    saliency, config = analysis.saliency, shot.config
    probability, support = compute_consensus(saliency, references, config.consensus, shot.backend)
    peak = float(probability.max())
    threshold = max(peak / 2, config.min_detection_score)
    foreground = apply_closing(probability) > min(config.min_part_score, threshold)
    is_certain = probability > threshold
    speed = analysis.speed / np.float32(255)

    # What the consensus rejected counts too: it may be a second object, or a part.
    mass = np.maximum(saliency.probability / np.float32(255) - NOISE_PROBABILITY, 0)
    mass[foreground] = 1
    total_mass = mass.sum()

    def build_mask_detection(component: np.ndarray) -> MaskDetection:
        weights = np.bincount(saliency.indices[component[::2, ::2]], minlength=len(saliency.keys))
        embedding = normalize_embedding(np.float32(weights @ saliency.keys))
        detection = build_detection(component, probability, speed, analysis.active_box, embedding)
        return MaskDetection(
            **dict(detection),
            packed_cells=np.packbits(BoxMask.from_mask(component).cells > 127),
            support=support[component].mean(),
            saliency_fraction=component.sum() / total_mass,
        )

    components = list_components(foreground, config.tracking)
    frame = SampledFrame(
        pts=analysis.pts,
        time_seconds=analysis.time_seconds,
        active_box=analysis.active_box,
        detections=[build_mask_detection(each) for each in components if is_certain[each].any()],
    )
    return frame, peak


def _merge_detections(detections: list[MaskDetection]) -> TrackedMask:
    masks = [each.unpack_mask() for each in detections]
    areas = [mask.area + 1e-9 for mask in masks]
    support = float(np.average([each.support for each in detections], weights=areas))
    fraction = sum(each.saliency_fraction for each in detections)
    return TrackedMask(merge_masks(masks), support, is_rough=True, saliency_fraction=fraction)
