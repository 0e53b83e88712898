"""Greedy association of one shot's detections into tracks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from primacut_models.tracking.config import TrackingConfig
from primacut_models.tracking.detections import Detection, SampledFrame, normalize_embedding


@dataclass(eq=False)
class Track:
    detections: dict[int, Detection] = field(default_factory=dict)
    """By sample index, which counts the shot's sampled frames; in ascending order."""
    saliency: float = 0.0
    """The sum over `detections`."""
    embedding: np.ndarray = field(init=False)
    """The saliency-weighted mean of the detections' embeddings, of unit length."""
    _embedding_sum: np.ndarray | float = 0.0

    def add_detection(self, sample_index: int, detection: Detection) -> None:
        self.detections[sample_index] = detection
        self.saliency += detection.saliency
        self._embedding_sum = self._embedding_sum + detection.saliency * detection.embedding
        self.embedding = normalize_embedding(self._embedding_sum)

    @property
    def first_index(self) -> int:
        return next(iter(self.detections))

    @property
    def last_index(self) -> int:
        return next(reversed(self.detections))


def associate_detections(frames: Iterable[SampledFrame], config: TrackingConfig) -> list[Track]:
    """Link the detections of a shot's sampled frames by appearance and position."""
    tracks: list[Track] = []
    active_tracks: list[Track] = []
    times_seconds: list[float] = []
    for sample_index, frame in enumerate(frames):
        times_seconds.append(frame.time_seconds)
        unmatched = dict(enumerate(frame.detections))
        for track, index in _rank_matches(active_tracks, frame.detections, times_seconds, config):
            if track.last_index != sample_index and index in unmatched:
                track.add_detection(sample_index, unmatched.pop(index))
        for detection in unmatched.values():
            tracks.append(Track())
            tracks[-1].add_detection(sample_index, detection)
            active_tracks.append(tracks[-1])
        active_tracks.sort(
            key=lambda track: -track.saliency / (1 + sample_index - track.last_index)
        )
        del active_tracks[config.max_active_track_count :]
    return tracks


def _rank_matches(
    tracks: list[Track],
    detections: list[Detection],
    times_seconds: list[float],
    config: TrackingConfig,
) -> list[tuple[Track, int]]:
    """Return the (track, detection index) pairs that may be one object, best first."""
    if not tracks or not detections:
        return []
    last_detections = [track.detections[track.last_index] for track in tracks]
    embeddings = np.array([detection.embedding for detection in detections]).T
    similarity = np.maximum(
        np.array([detection.embedding for detection in last_detections]) @ embeddings,
        np.array([track.embedding for track in tracks]) @ embeddings,
    )
    elapsed_seconds = times_seconds[-1] - np.array([times_seconds[t.last_index] for t in tracks])
    proximity = _compute_proximity(last_detections, detections, elapsed_seconds[:, None], config)
    affinity = similarity - config.same_object_similarity + config.proximity_weight * proximity
    # Weighting by saliency keeps a small, nearby track from taking a salient object's detection.
    saliency = np.minimum.outer(
        [track.saliency / len(track.detections) for track in tracks],
        [detection.saliency for detection in detections],
    )
    rows, columns = np.nonzero(affinity > 0)
    order = np.argsort(-(affinity * np.sqrt(saliency))[rows, columns], kind="stable")
    return [(tracks[rows[position]], int(columns[position])) for position in order]


def _compute_proximity(
    previous: list[Detection],
    current: list[Detection],
    elapsed_seconds: np.ndarray,
    config: TrackingConfig,
) -> np.ndarray:
    """Return (previous, current) values in (0, 1], which decay with distance and with time."""
    size = np.maximum.outer(
        *([math.sqrt(d.box.area) for d in side] for side in (previous, current))
    )
    previous_centers, centers = (
        np.array([detection.box.center for detection in side]) for side in (previous, current)
    )
    distance = np.linalg.norm(previous_centers[:, None] - centers, axis=2)
    radius = size * (0.5 + config.object_sizes_per_second * elapsed_seconds)
    return np.exp(-distance / radius) / (1 + elapsed_seconds / 4)
