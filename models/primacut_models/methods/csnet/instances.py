"""Several objects with no prompt: SAM 2.1 separates them in one frame, and each is followed."""

import cv2
import numpy as np

from primacut_models.methods.csnet.propagation import propagate_masks
from primacut_models.methods.csnet.shot_frames import ObjectTrack, ShotFrames, build_seed
from primacut_models.methods.sam2.instances import split_instances
from primacut_models.methods.sam2.prompt_segmenter import PromptSegmenter
from primacut_models.ops.boxes import FULL_FRAME

COVERAGE_SHAPE = (90, 160)
# Removes the slivers between a rough foreground and a tracked outline.
SLIVER_KERNEL = np.ones((3, 3), np.uint8)
# A track that is inside the others by more than this fraction is one of them, found again.
MAX_COVERED_FRACTION = 0.5


def track_instances(shot: ShotFrames, object_count: int) -> dict[int, ObjectTrack]:
    """Return up to `object_count` tracks by label. Label 1 covers the most pixels over the shot."""
    foregrounds = {
        index: np.packbits(_read_foreground(shot, index, COVERAGE_SHAPE))
        for index, sample in enumerate(shot.samples)
        if sample.load_analysis
    }
    segmenter = PromptSegmenter(shot.context)
    tracks: list[ObjectTrack] = []
    min_area = 0.0

    def measure_unlabeled_area(index: int) -> float:
        foreground = np.unpackbits(foregrounds[index]).reshape(COVERAGE_SHAPE)
        unlabeled = foreground & ~_render_union(tracks, index, COVERAGE_SHAPE)
        return float(cv2.morphologyEx(unlabeled, cv2.MORPH_OPEN, SLIVER_KERNEL).mean())

    while foregrounds and len(tracks) < object_count:
        areas = {index: measure_unlabeled_area(index) for index in foregrounds}
        index = max(areas, key=areas.__getitem__)
        if areas[index] <= min_area:
            break
        del foregrounds[index]
        shot.on_progress()
        image = shot.read_image(index)
        shape = image.shape[0], image.shape[1]
        labels = split_instances(
            segmenter, image, _read_foreground(shot, index, shape), object_count
        )
        is_labeled = _render_union(tracks, index, shape)
        masks = [labels == label for label in range(1, int(labels.max()) + 1)]
        masks = [mask for mask in masks if mask.any()]
        if masks and not tracks:
            min_area = shot.config.min_instance_fraction * float(masks[0].mean())
        seeds = [
            {index: build_seed(mask)}
            for mask in masks
            if is_labeled[mask].mean() < MAX_COVERED_FRACTION and mask.mean() > min_area / 2
        ]
        previous_count = len(tracks)
        selected = dict(enumerate(seeds[: object_count - len(tracks)]))
        for track in propagate_masks(shot, selected, {}).values():
            if not previous_count or not _is_duplicate(track, tracks):
                tracks.append(track)
        if len(tracks) == previous_count:
            break
    tracks.sort(key=lambda track: -sum(each.mask.area for each in track.values()))
    return dict(enumerate(tracks, 1))


def _read_foreground(shot: ShotFrames, index: int, shape: tuple[int, int]) -> np.ndarray:
    """Return what is salient in a sample, moving or not, as bool over the full frame."""
    load_analysis = shot.samples[index].load_analysis
    assert load_analysis is not None
    analysis = load_analysis()
    assert analysis.static_saliency is not None
    foreground = np.zeros(shape, bool)
    region = analysis.active_box.crop(foreground)
    probability = np.maximum(analysis.saliency.probability, analysis.static_saliency)
    region[:] = cv2.resize(probability, region.shape[::-1]) > 127
    return foreground


def _render_union(tracks: list[ObjectTrack], index: int, shape: tuple[int, int]) -> np.ndarray:
    union = np.zeros(shape, bool)
    for track in tracks:
        if index in track:
            union |= track[index].mask.render(FULL_FRAME, shape) > 0.3
    return union


def _is_duplicate(track: ObjectTrack, others: list[ObjectTrack]) -> bool:
    covered_area = total_area = 0.0
    for index, tracked in track.items():
        mask = tracked.mask.render(FULL_FRAME, COVERAGE_SHAPE)
        covered_area += mask[_render_union(others, index, COVERAGE_SHAPE)].sum()
        total_area += mask.sum()
    return covered_area > MAX_COVERED_FRACTION * total_area
