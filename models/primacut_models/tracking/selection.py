"""Selection of a shot's primary objects among its tracks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from primacut_models.tracking.association import Track
from primacut_models.tracking.config import TrackingConfig


def select_primary_tracks(
    tracks: Sequence[Track],
    times_seconds: Sequence[float],
    object_count: int,
    config: TrackingConfig,
) -> dict[Track, int]:
    """Return the tracks to segment, with their labels. Label 1 is the most salient object.

    Args:
        times_seconds: The time of each sampled frame of the shot.
        object_count: The largest label. Several tracks can share a label.
    """
    times = np.array(times_seconds)
    labels: dict[Track, int] = {}
    ranks: dict[Track, int] = {}
    # Indexing by frame makes a track's cost independent of the shot's length.
    selected_by_sample: list[list[Track]] = [[] for _ in times]
    for track in sorted(tracks, key=lambda track: -track.saliency):
        start, stop = times.searchsorted(
            (
                times[track.first_index] - config.competition_seconds,
                times[track.last_index] + config.competition_seconds,
            )
        )
        saliencies: dict[Track, float] = defaultdict(float)
        for sample_index in range(start, stop):
            for other in selected_by_sample[sample_index]:
                saliencies[other] += other.detections[sample_index].saliency
        competitors = {other: labels[other] for other in sorted(saliencies, key=ranks.__getitem__)}
        best_saliency = max(saliencies.values(), default=0)
        saliency_ratio = track.saliency / best_saliency if best_saliency else 1.0
        if label := _choose_label(track, saliency_ratio, competitors, object_count, config):
            labels[track], ranks[track] = label, len(ranks)
            for sample_index in track.detections:
                selected_by_sample[sample_index].append(track)
    return labels


def _choose_label(
    track: Track,
    saliency_ratio: float,
    competitors: dict[Track, int],
    object_count: int,
    config: TrackingConfig,
) -> int:
    """Return the track's label, or 0 to reject it. `competitors` are already selected."""
    concurrent = {
        other: label
        for other, label in competitors.items()
        if _compute_cooccurrence(track, other) > config.min_cooccurrence_fraction
    }
    for other, label in competitors.items():
        is_similar = track.embedding @ other.embedding > config.related_similarity
        is_available = is_similar and label not in concurrent.values()
        if is_available and (object_count == 1 or _is_contiguous(track, other)):
            return label
    parents = [other for other in concurrent if _is_part(track, other, config)]
    if object_count == 1:
        min_ratio = (
            config.concurrent_saliency_ratio if concurrent else config.sequential_saliency_ratio
        )
        is_fragment = any(_is_fragment(track, other, config) for other in concurrent)
        return int(saliency_ratio >= min_ratio or is_fragment or bool(parents))
    free_labels = set(range(1, object_count + 1)) - set(competitors.values())
    if free_labels and saliency_ratio >= config.labeled_saliency_ratio:
        return min(free_labels)
    parent = max(parents, key=lambda other: track.embedding @ other.embedding, default=None)
    return concurrent[parent] if parent else 0


def _compute_cooccurrence(track: Track, other: Track) -> float:
    """Return the fraction of the frames of `track` in which `other` is detected too."""
    return sum(index in other.detections for index in track.detections) / len(track.detections)


def _is_contiguous(track: Track, other: Track) -> bool:
    """Whether the tracks' boxes intersect in adjacent sampled frames."""
    return any(
        adjacent in other.detections
        and detection.box.intersection_area(other.detections[adjacent].box) > 0
        for index, detection in track.detections.items()
        for adjacent in (index - 1, index + 1)
    )


def _is_fragment(track: Track, parent: Track, config: TrackingConfig) -> bool:
    """Whether `track` splits from `parent` and merges back, as when an occluder divides it.

    One end of the track may instead be the parent's own.
    """

    def is_contained(index: int, parent_index: int) -> bool:
        if parent_index not in parent.detections:
            return False
        box = track.detections[index].box
        parent_box = parent.detections[parent_index].box.scale(config.part_box_scale)
        return box.intersection_area(parent_box) > box.area / 2

    splits = is_contained(track.first_index, track.first_index - 1)
    merges = is_contained(track.last_index, track.last_index + 1)
    return (
        track.embedding @ parent.embedding > config.related_similarity
        and (splits or merges)
        and (splits or track.first_index <= parent.first_index)
        and (merges or track.last_index >= parent.last_index)
    )


def _is_part(track: Track, parent: Track, config: TrackingConfig) -> bool:
    """Whether `track` stays adjacent to `parent`, as a limb or a held object does."""
    contacts = [
        detection.box.intersection_area(parent.detections[index].box.scale(config.part_box_scale))
        > 0
        for index, detection in track.detections.items()
        if index in parent.detections
    ]
    return sum(contacts) >= config.min_part_contact_fraction * len(contacts)
