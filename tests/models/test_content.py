"""Events in a video, and the masks that the default method must give for them."""

import cv2
import numpy as np
import pytest

from primacut import segment
from primacut.evaluation.metrics import compute_iou
from primacut.evaluation.pairing import read_foreground
from primacut_core.schemas.options import Options
from primacut_core.settings import Settings
from primacut_core.video.opening import open_path
from primacut_worker.layout import build_chunk_layout
from tests.support.clips import render_disc_frame, write_clip
from tests.support.scenes import compute_ious, segment_images, segment_to_labels


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (0, 180, 60)])
def test_uniform_frames_have_no_object(tmp_path, color):
    masks = segment_images(tmp_path, [np.full((90, 160, 3), color, np.uint8)] * 5)
    assert np.array_equal(masks, np.zeros((5, 90, 160)))


def test_background_without_objects_gives_empty_masks(tmp_path, scenes):
    assert not np.any(segment_images(tmp_path, scenes.render_clip(8, lambda _: [])[0]))


def test_repeated_frame_gets_the_same_mask(tmp_path, scenes):
    images, truths = scenes.read_clip("horsejump-low", 1)
    masks = segment_images(tmp_path, images * 8)
    assert compute_ious(truths * 8, masks).min() > 0.7
    assert compute_ious(masks[:1] * 8, masks).min() > 0.95


def test_fade_to_black_adds_no_false_positives(tmp_path, scenes):
    images, truths = scenes.read_clip("horsejump-low", 20)
    gains = np.clip(np.linspace(1.5, -0.3, 20), 0, 1)
    faded = [(image * gain).astype(np.uint8) for image, gain in zip(images, gains, strict=True)]
    masks = segment_images(tmp_path, faded)
    assert compute_ious(truths[:10], masks[:10]).min() > 0.7
    assert max((mask > truth).mean() for mask, truth in zip(masks, truths, strict=True)) < 0.04
    assert not np.any(masks[-3:])


def test_masks_are_empty_while_the_object_is_outside_the_frame(tmp_path, scenes):
    x = np.interp(range(70), [0, 8, 22, 47, 61, 70], [0.5, 0.6, 1.3, 1.3, 0.6, 0.5])
    images, truths = scenes.render_clip(70, lambda index: [("horse", x[index], 0.5, 0.55)])
    masks = segment_images(tmp_path, images)
    absent = [mask for mask, truth in zip(masks, truths, strict=True) if not truth.any()]
    assert len(absent) > 20
    assert not np.any(absent)
    assert compute_ious(truths[:12] + truths[-12:], masks[:12] + masks[-12:]).min() > 0.7


def test_moving_objects_on_a_featureless_backdrop_are_found(tmp_path):
    frames = [render_disc_frame(index, (500, 500)) for index in range(4)]
    images, truths = (
        [np.hstack([each, each]) for each in part] for part in zip(*frames, strict=True)
    )
    masks = segment_to_labels(write_clip(tmp_path / "clip.mp4", images), start=0.02, quality="fast")
    assert compute_ious(truths[1:], masks).min() > 0.9


def test_no_mask_propagates_across_a_shot_boundary(tmp_path, scenes):
    shots = (
        scenes.read_clip("horsejump-low", 8),
        scenes.render_clip(8, lambda _: []),
        scenes.read_clip("flamingo", 8),
    )
    images, truths = ([item for shot in shots for item in shot[part]] for part in (0, 1))
    assert compute_ious(truths, segment_images(tmp_path, images)).min() > 0.6


@pytest.mark.parametrize("name", ["skater", "horse"], ids=["different", "identical"])
def test_briefly_visible_secondary_object_is_excluded(tmp_path, scenes, name):
    def list_objects(index):
        secondary = (name, 0.82, np.interp(index, [16, 34], [-0.3, 1.3]), 0.5)
        return [("horse", 0.36 + 0.05 * np.sin(index / 5), 0.5, 0.55), secondary]

    images, truths = scenes.render_clip(54, list_objects)
    masks = segment_images(tmp_path, images)
    assert compute_ious([truth == 1 for truth in truths], masks).min() > 0.7
    assert not np.array(masks)[np.array(truths) == 2].any()


@pytest.mark.parametrize(
    ("name", "height"), [("horse", 0.16), ("flamingo", 0.25)], ids=["small", "thin"]
)
def test_object_under_one_percent_of_the_frame_is_segmented(tmp_path, scenes, name, height):
    images, truths = scenes.render_clip(12, lambda index: [(name, 0.3 + index / 100, 0.6, height)])
    assert truths[0].mean() < 0.01
    assert compute_ious(truths, segment_images(tmp_path, images)).mean() > 0.55


def test_rider_and_horse_are_one_primary_object(tmp_path, scenes):
    images, truths = scenes.read_clip("horsejump-low", 6)
    assert compute_ious(truths, segment_images(tmp_path, images)).min() > 0.7


def test_labels_are_preserved_when_objects_cross(tmp_path, scenes):
    def list_objects(index):
        return [("horse", 0.2 + index / 70, 0.42, 0.5), ("flamingo", 0.8 - index / 70, 0.6, 0.6)]

    images, truths = scenes.render_clip(42, list_objects)
    masks, truths = np.array(segment_images(tmp_path, images, objects=2)), np.array(truths)
    for true_label in (1, 2):
        label = np.bincount(masks[0][truths[0] == true_label])[1:].argmax() + 1
        for frames in np.s_[:8], np.s_[-8:]:
            assert compute_iou(truths[frames] == true_label, masks[frames] == label) > 0.6


def test_second_label_goes_to_a_nearly_static_object(tmp_path, scenes):
    images, truths = scenes.render_moving_objects(5, ["horse", "skater"])
    masks = np.array(segment_images(tmp_path, images, objects=2))
    for label in (1, 2):
        assert compute_iou(np.array(truths) == label, masks == label) > 0.7


def test_surplus_labels_are_unused(tmp_path, scenes):
    images, _ = scenes.render_moving_objects(5, ["flamingo"])
    assert np.max(segment_images(tmp_path, images, objects=3)) == 1


def test_masks_do_not_depend_on_chunk_boundaries(tmp_path, scenes, monkeypatch):
    images, _ = scenes.render_moving_objects(24, ["horse", "skater"])
    # The clip's second keyframe is frame 60, so the second chunk starts at frame 66.
    video = write_clip(tmp_path / "clip.mp4", [0 * images[0]] * 54 + images)
    one_chunk = np.array(segment_to_labels(video, objects=2, quality="fast"))[54:]
    monkeypatch.setattr("primacut_core.video.chunks.CHUNK_FRAME_COUNT", 40)
    layout = build_chunk_layout(open_path(video, Settings()), Options())
    assert [chunk.expected_frames for chunk in layout.chunks] == [66, 12]
    two_chunks = np.array(segment_to_labels(video, objects=2, quality="fast"))[54:]
    for label in (1, 2):
        assert (one_chunk == label).any(axis=(1, 2)).all()
    assert np.array_equal(one_chunk, two_chunks)


def test_object_divided_by_an_occluder_is_complete(data, scenes):
    truths = scenes.read_clip("bus", 80)[1][56:72]
    masks = segment_to_labels(data / "clips/bus.mp4", start=40 / 24)[16:32]
    resized = [cv2.resize(mask, truths[0].shape[::-1]) for mask in masks]
    assert compute_ious(truths, resized).min() > 0.7


def test_subject_is_kept_where_gap_filling_finds_only_a_part_of_it(data):
    """In flight, one sampled frame of the duck has only a wing."""
    clips = data / "clips"
    mask = next(segment(clips / "mallard-fly.mp4")).labels > 0
    assert compute_iou(read_foreground(clips / "mallard-fly/00000.png"), mask) > 0.8


def test_similar_neighbor_never_joins_the_mask(data):
    masks = segment_to_labels(data / "cases/stray-flamingo-a.mp4")
    truths = list(map(read_foreground, sorted((data / "clips/flamingo").iterdir())[: len(masks)]))
    resized = [cv2.resize(mask, truths[0].shape[::-1]) for mask in masks]
    assert compute_ious(truths, resized).min() > 0.75


def test_subject_is_not_displaced_by_a_larger_object_that_crosses_in_front(tmp_path, scenes):
    def list_objects(index):
        crossing = ("skater", np.interp(index, [24, 44], [-0.15, 1.15]), 0.5, 0.9)
        return [("horse", 0.5 + 0.04 * np.sin(index / 5), 0.5, 0.5), crossing]

    images, truths = scenes.render_clip(68, list_objects)
    masks = segment_images(tmp_path, images, quality="fast")
    assert min(mask[truth == 1].mean() for mask, truth in zip(masks, truths, strict=True)) > 0.6
    # The other object can join the mask while it is inside the subject's ROI.
    ious = compute_ious([truth == 1 for truth in truths], masks)
    assert np.delete(ious, np.s_[27:41]).min() > 0.7, ious.round(2)


def test_object_that_vanishes_inside_the_frame_has_low_confidence(tmp_path, scenes):
    images, _ = scenes.render_clip(56, lambda index: [("horse", 0.5, 0.5, 0.3)] * (index < 20))
    last_mask = list(segment(write_clip(tmp_path / "clip.mp4", images), quality="fast"))[-1]
    assert not last_mask.labels.any()
    assert last_mask.confidence < 0.5
