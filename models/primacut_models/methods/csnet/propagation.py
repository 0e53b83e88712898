"""Follows prompted objects through a shot's sampled frames, with SAM 2.1's tracker.

CSNet confuses two people over the 0.4 s between samples; SAM 2.1 keeps them apart, and is
affordable on so few frames. Its masks become the memories from which CSNet segments every frame.
"""

from collections.abc import Iterator

import numpy as np

from primacut_models.methods.csnet.memory import select_nearest_prompts
from primacut_models.methods.csnet.shot_frames import ObjectTrack, ShotFrames, TrackedMask
from primacut_models.methods.sam2.config import PRESETS
from primacut_models.methods.sam2.network import Sam2Network, load_network
from primacut_models.methods.sam2.object_tracker import (
    FrameEncoder,
    ObjectPrediction,
    ObjectTracker,
)
from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.boxes import FULL_FRAME
from primacut_models.ops.components import remove_specks
from primacut_models.tracking.sampling import list_runs

TRACKER_CONFIG = PRESETS["standard"]
# An automatic track stands in for a lost object once the two have had this IoU.
MIN_FALLBACK_IOU = 0.6
# A mask that keeps less than this fraction against other objects is one of them, found again.
MIN_UNCONTESTED_FRACTION = 0.25


def propagate_masks(
    shot: ShotFrames,
    seeds: dict[int, ObjectTrack],
    fallbacks: dict[int, ObjectTrack],
) -> dict[int, ObjectTrack]:
    """Extend each label's `seeds` through the whole shot. The objects compete for each pixel.

    Args:
        fallbacks: By label, rough masks that stand in while the object is lost, if they have
            proved to be of the same object.
    """
    network = load_network(shot.context)
    tracks = {label: dict(track) for label, track in seeds.items() if track}
    runs = {label: list(list_runs(sorted(seeds[label]), len(shot.samples))) for label in tracks}
    for step in (1, -1):
        visits = {
            label: {
                index for _, indices in runs[label] if indices.step == step for index in indices
            }
            for label in tracks
        }
        trackers: dict[int, ObjectTracker] = {}
        matched_labels: set[int] = set()
        for index in range(len(shot.samples))[::step]:
            if not (labels := [label for label in tracks if index in visits[label]]):
                continue
            frame, predictions = _encode_sample(shot, network, index), []
            for label in labels:
                shot.on_progress()
                if index - step in seeds[label]:
                    trackers[label] = _start_tracker(shot, network, seeds[label], index - step)
                    matched_labels.discard(label)
                predictions.append(trackers[label].predict_mask(frame))
            known = [track[index].mask for track in tracks.values() if index in track]
            for label, tracked in zip(labels, _resolve_overlaps(predictions, known), strict=True):
                if hint := fallbacks.get(label, {}).get(index):
                    if tracked and tracked.mask.compute_iou(hint.mask) > MIN_FALLBACK_IOU:
                        matched_labels.add(label)
                    elif not tracked and label in matched_labels:
                        tracked = hint
                if tracked:
                    tracks[label][index] = tracked
    return tracks


def follow_region(
    shot: ShotFrames, seeds: ObjectTrack, start: int, indices: range
) -> Iterator[tuple[int, TrackedMask | None]]:
    """Yield the mask in `indices` of what `seeds` show, from the one at `start`; None if hidden."""
    if not indices:
        return
    network = load_network(shot.context)
    tracker = _start_tracker(shot, network, seeds, start)
    for index in indices:
        shot.on_progress()
        prediction = tracker.predict_mask(_encode_sample(shot, network, index))
        yield index, _resolve_overlaps([prediction], [])[0]


def _encode_sample(shot: ShotFrames, network: Sam2Network, index: int) -> FrameEncoder:
    return FrameEncoder(network, shot.read_image(index), index, TRACKER_CONFIG.input_size)


def _start_tracker(
    shot: ShotFrames, network: Sam2Network, seeds: ObjectTrack, start: int
) -> ObjectTracker:
    tracker = ObjectTracker(network, TRACKER_CONFIG)
    others = [index for index in select_nearest_prompts(shot, seeds, start) if index != start]
    # Tracking continues from the last prompt that is added.
    for index in [*others[: TRACKER_CONFIG.prompt_memory_count - 1], start]:
        frame = _encode_sample(shot, network, index)
        height, width = frame.image.shape[:2]
        tracker.add_prompt(frame, seeds[index].mask.render(FULL_FRAME, (height, width)) > 0.5)
    return tracker


def _resolve_overlaps(
    predictions: list[ObjectPrediction], known: list[BoxMask]
) -> list[TrackedMask | None]:
    """Give each pixel to a known mask, or else to the prediction with the highest logit."""
    shape = predictions[0].mask.shape
    best, owners = np.zeros(shape, np.float32), np.full(shape, -1, np.int8)
    for known_mask in known:
        best[known_mask.render(FULL_FRAME, (shape[0], shape[1])) > 0.5] = np.inf
    for position, (mask, _, roi, logits) in enumerate(predictions):
        is_better = roi.crop(mask) & (logits > roi.crop(best))
        roi.crop(best)[is_better], roi.crop(owners)[is_better] = logits[is_better], position
    results: list[TrackedMask | None] = []
    for position, prediction in enumerate(predictions):
        mask = remove_specks(owners == position)
        is_found = mask.sum() > MIN_UNCONTESTED_FRACTION * prediction.mask.sum()
        results.append(
            TrackedMask(BoxMask.from_mask(mask), prediction.confidence) if is_found else None
        )
    return results
