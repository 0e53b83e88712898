"""Prompts for `csnet`, on two discs that move apart."""

import cv2
import numpy as np
import pytest

from primacut import PrimacutError, segment
from primacut.evaluation.metrics import compute_iou
from tests.support.clips import write_clip

FRAME_COUNT = 20
SHAPE = (240, 426)


def get_center(label, frame_index):
    return (150 - 2 * frame_index, 120) if label == 1 else (300 + 2 * frame_index, 130)


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """A large red disc and a small blue one, and their labels in each frame."""
    rng = np.random.default_rng(0)
    background = cv2.resize(rng.integers(110, 150, (6, 10, 3), np.uint8), SHAPE[::-1])
    images, truths = [], []
    for index in range(FRAME_COUNT):
        image, labels = background.copy(), np.zeros(SHAPE, np.uint8)
        for label, radius, color in ((1, 60, (220, 40, 30)), (2, 30, (30, 60, 220))):
            cv2.circle(image, get_center(label, index), radius, color, -1, cv2.LINE_AA)
            cv2.circle(labels, get_center(label, index), radius, label, -1)
        images.append(image)
        truths.append(labels)
    return write_clip(tmp_path_factory.mktemp("discs") / "discs.mp4", images), np.array(truths)


def segment_prompts(video, *prompts, **options):
    masks = segment(video, quality="fast", prompts=list(prompts), **options)
    return np.array([mask.labels for mask in masks])


def test_click_selects_the_secondary_object_in_both_directions(discs):
    video, truths = discs
    labels = segment_prompts(video, {"frame_index": 9, "points": [get_center(2, 9)]})
    assert min(map(compute_iou, truths == 2, labels == 1, strict=True)) > 0.8


def test_supplied_masks_come_back_exactly_and_the_lower_label_wins(discs):
    video, truths = discs
    first, second = truths[5] == 1, truths[5] == 2
    second[120, 135:145] = True  # Inside the first.
    labels = segment_prompts(
        video,
        {"frame_index": 5, "label": 3, "mask": first},
        {"frame_index": 5, "label": 7, "mask": second},
    )
    assert np.array_equal(labels[5], np.where(first, 3, 7 * second))
    for true_label, label in ((1, 3), (2, 7)):
        assert compute_iou(truths == true_label, labels == label) > 0.8


def test_correction_adds_a_label_and_keeps_the_automatic_object(discs):
    video, truths = discs
    prompt = {"label": 2, "mask": truths[0] == 2}
    labels = segment_prompts(video, prompt, prompt_mode="correct")
    for label in (1, 2):
        assert compute_iou(truths == label, labels == label) > 0.8


def test_negative_click_removes_a_part_in_every_frame(discs):
    video, truths = discs
    correction = {"frame_index": 12, "negative_points": [get_center(2, 12)]}
    labels = segment_prompts(video, correction, prompt_mode="correct")
    assert min(map(compute_iou, truths == 1, labels == 1, strict=True)) > 0.8
    assert not labels[truths == 2].any()


def test_negative_points_alone_need_an_existing_label(discs):
    with pytest.raises(PrimacutError, match=r"label 4 .*negative_points"):
        segment_prompts(discs[0], {"label": 4, "negative_points": [[5, 5]]}, prompt_mode="correct")
