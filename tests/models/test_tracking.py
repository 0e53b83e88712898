"""Association, primary-object selection and box interpolation, on constructed detections."""

from dataclasses import replace

import numpy as np
import pytest

from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.tracking.association import Track, associate_detections
from primacut_models.tracking.config import TrackingConfig
from primacut_models.tracking.detections import Detection, SampledFrame, normalize_embedding
from primacut_models.tracking.interpolation import build_sampled_boxes, interpolate_boxes
from primacut_models.tracking.selection import select_primary_tracks

CONFIG = TrackingConfig()
INTERVAL_SECONDS = 0.5
DOG, CAR, BIRD = np.eye(3, dtype=np.float32)


def build_box(x, size=0.1):
    return Box(x - size / 2, 0.5 - size / 2, x + size / 2, 0.5 + size / 2)


def build_detection(x, embedding=DOG, *, saliency=1.0, size=0.1):
    return Detection(box=build_box(x, size), saliency=saliency, embedding=embedding)


def build_track(indices, x, embedding=DOG, **arguments):
    track = Track()
    for index in indices:
        track.add_detection(index, build_detection(x, embedding, **arguments))
    return track


def list_times(sample_count):
    return [index * INTERVAL_SECONDS for index in range(sample_count)]


def associate(*detections_by_frame, config=CONFIG):
    """Return each track as {sample index: x}."""
    frames = [
        SampledFrame(
            pts=index,
            time_seconds=index * INTERVAL_SECONDS,
            active_box=FULL_FRAME,
            detections=detections,
        )
        for index, detections in enumerate(detections_by_frame)
    ]
    return [
        {index: round(item.box.center[0], 2) for index, item in track.detections.items()}
        for track in associate_detections(frames, config)
    ]


def select_labels(tracks, object_count, sample_count=20):
    labels = select_primary_tracks(tracks, list_times(sample_count), object_count, CONFIG)
    return [labels.get(track, 0) for track in tracks]


class TestAssociation:
    def test_objects_that_swap_positions_are_matched_by_embedding(self):
        assert associate(
            [build_detection(0.2, DOG), build_detection(0.8, CAR)],
            [build_detection(0.2, CAR), build_detection(0.8, DOG)],
        ) == [{0: 0.2, 1: 0.8}, {0: 0.8, 1: 0.2}]

    def test_identical_objects_are_matched_by_position(self):
        assert associate(
            [build_detection(0.2), build_detection(0.8)],
            [build_detection(0.75), build_detection(0.25)],
        ) == [{0: 0.2, 1: 0.25}, {0: 0.8, 1: 0.75}]

    @pytest.mark.parametrize(("x", "track_count"), [(0.22, 1), (0.9, 2)])
    def test_partly_similar_detection_matches_only_nearby(self, x, track_count):
        changed = build_detection(x, normalize_embedding(DOG + CAR))
        assert len(associate([build_detection(0.2)], [changed])) == track_count

    def test_track_resumes_after_missed_frames(self):
        assert associate([build_detection(0.2)], [], [], [build_detection(0.6)]) == [
            {0: 0.2, 3: 0.6}
        ]

    def test_nearer_track_of_low_saliency_does_not_take_the_detection(self):
        assert associate(
            [build_detection(0.3), build_detection(0.5, saliency=0.01)], [build_detection(0.5)]
        ) == [{0: 0.3, 1: 0.5}, {0: 0.5}]

    def test_least_salient_track_is_retired_at_the_limit(self):
        frame = [build_detection(0.2, DOG, saliency=0.1), build_detection(0.8, CAR)]
        config = replace(CONFIG, max_active_track_count=1)
        assert associate(frame, frame, config=config) == [{0: 0.2}, {0: 0.8, 1: 0.8}, {1: 0.2}]


class TestSelection:
    @pytest.mark.parametrize(
        ("indices", "x", "embedding", "saliency", "expected"),
        [
            pytest.param(range(8, 12), 0.8, CAR, 1.0, 0, id="short-lived-secondary-object"),
            pytest.param(range(8, 12), 0.8, DOG, 1.0, 0, id="short-lived-identical-object"),
            pytest.param(range(20), 0.8, CAR, 0.7, 1, id="equally-salient-object"),
            pytest.param(range(20), 0.8, CAR, 0.3, 0, id="less-salient-object"),
            pytest.param(range(20), 0.4, CAR, 0.1, 1, id="adjacent-part"),
        ],
    )
    def test_second_track_with_one_label(self, indices, x, embedding, saliency, expected):
        primary = build_track(range(20), 0.3)
        other = build_track(indices, x, embedding, saliency=saliency)
        assert select_labels([other, primary], 1) == [expected, 1]

    def test_labels_follow_saliency_up_to_the_object_count(self):
        tracks = [
            build_track(range(20), x, embedding, saliency=saliency)
            for x, embedding, saliency in ((0.1, DOG, 0.5), (0.5, CAR, 1), (0.9, BIRD, 0.3))
        ]
        assert select_labels(tracks, 2) == [2, 1, 0]
        assert select_labels(tracks, 5) == [2, 1, 3]

    def test_negligible_track_gets_no_free_label(self):
        tracks = [build_track(range(20), 0.3), build_track([4], 0.8, CAR)]
        assert select_labels(tracks, 2) == [1, 0]

    def test_contiguous_similar_track_continues_the_label(self):
        tracks = [build_track(range(12), 0.3), build_track(range(12, 20), 0.32)]
        assert select_labels(tracks, 2) == [1, 1]

    @pytest.mark.parametrize(("first_index", "expected"), [(42, 0), (70, 1)])
    def test_tracks_compete_only_within_competition_seconds(self, first_index, expected):
        later = build_track(range(first_index, first_index + 4), 0.8, CAR, saliency=0.5)
        assert select_labels([build_track(range(40), 0.3), later], 1, 80) == [1, expected]


class TestInterpolation:
    @staticmethod
    def build_boxes(sample_count, *tracks):
        labels = {track: label for label, track in enumerate(tracks, 1)}
        return build_sampled_boxes(labels, list_times(sample_count), CONFIG)

    @pytest.mark.parametrize(("seconds", "x"), [(-1, 0.2), (0, 0.2), (0.125, 0.3), (9, 0.6)])
    def test_boxes_move_linearly_between_samples_and_are_held_outside(self, seconds, x):
        track = build_track([0], 0.2)
        track.add_detection(1, build_detection(0.6))
        (result,) = interpolate_boxes(seconds, list_times(2), self.build_boxes(2, track), CONFIG)
        assert result.box == pytest.approx(build_box(x))
        assert result.is_detected

    @pytest.mark.parametrize(("last_x", "is_widened"), [(0.6, False), (0.2, True)])
    def test_box_grows_between_samples_only_where_the_object_accelerates(self, last_x, is_widened):
        track = build_track([0], 0.2)
        track.add_detection(1, build_detection(0.4))
        track.add_detection(2, build_detection(last_x))
        config, boxes = replace(CONFIG, acceleration_margin=0.2), self.build_boxes(3, track)
        (halfway,) = interpolate_boxes(0.25, list_times(3), boxes, config)
        (at_sample,) = interpolate_boxes(0.5, list_times(3), boxes, config)
        assert (halfway.box.width > build_box(0.3).width + 1e-6) == is_widened
        assert halfway.box.height == pytest.approx(build_box(0.3).height)
        assert at_sample.box == pytest.approx(build_box(0.4))

    def test_short_gap_is_interpolated_and_marked_undetected(self):
        track = build_track([0], 0.2)
        track.add_detection(2, build_detection(0.6))
        gap = self.build_boxes(3, track)[1][1]
        assert gap.box == pytest.approx(build_box(0.4))
        assert not gap.is_detected

    def test_long_gap_is_extrapolated_only_at_its_ends(self):
        boxes = self.build_boxes(7, build_track([0, 6], 0.5))
        assert [index for index, frame in enumerate(boxes) if frame] == [0, 1, 5, 6]

    def test_track_that_ends_at_the_frame_edge_is_not_extrapolated(self):
        boxes = self.build_boxes(2, build_track([0], 0.95))
        assert boxes[1] == {}
        (leaving,) = interpolate_boxes(0.25, list_times(2), boxes, CONFIG)
        assert leaving.box.height == pytest.approx(0.1 * CONFIG.transition_box_scale)
        assert not leaving.is_detected

    @pytest.mark.parametrize("size", [0.02, 0.6])
    def test_outlier_box_is_replaced_by_the_median(self, size):
        track = Track()
        for index in range(5):
            track.add_detection(index, build_detection(0.5, size=size if index == 2 else 0.1))
        assert self.build_boxes(5, track)[2][1].box == pytest.approx(build_box(0.5))

    def test_merged_detection_is_split_between_its_objects(self):
        left, right = build_track([0], 0.45), build_track([0], 0.55, CAR)
        left.add_detection(1, Detection(box=Box(0.4, 0.45, 0.6, 0.55), saliency=1, embedding=DOG))
        merged = self.build_boxes(2, left, right)[1]
        assert merged[1].box == pytest.approx(build_box(0.45))
        assert merged[2].box == pytest.approx(build_box(0.55))

    def test_shot_without_sampled_frames_has_no_boxes(self):
        assert interpolate_boxes(0, [], [], CONFIG) == []
