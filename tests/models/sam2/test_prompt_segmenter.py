import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primacut.evaluation.metrics import compute_iou
from primacut.evaluation.pairing import read_foreground
from primacut_models.methods.base import Prompt
from primacut_models.methods.sam2.instances import InstanceConfig, select_proposals, split_instances
from primacut_models.methods.sam2.mask_editing import is_backdrop, select_larger_masks
from primacut_models.methods.sam2.roi import Roi
from primacut_models.weights import SAM2_TINY, MissingWeightsError
from tests.support.discs import SHAPE, render_discs
from tests.support.video_io import read_images

IMAGE, LABELS = render_discs((100, 90, 50), (175, 100, 36), (280, 40, 20))


@pytest.fixture(scope="module")
def predict_mask(small_segmenter):
    embedding = small_segmenter.embed(IMAGE)

    def predict(existing_mask=None, **geometry):
        prompts = [Prompt(0, 1, **geometry)]
        return small_segmenter.predict_mask(embedding, prompts, existing_mask).mask

    return predict


def test_point_does_not_take_a_reserved_object(small_segmenter):
    embedding, prompts = small_segmenter.embed(IMAGE), [Prompt(0, 3, points=((100, 90),))]
    small, large = LABELS == 3, LABELS == 1
    assert small_segmenter.predict_mask(embedding, prompts, small).mask[large].mean() > 0.9
    reserved = select_larger_masks([large, small], small.sum())
    for existing_mask in (small, np.zeros_like(small)):
        mask = small_segmenter.predict_mask(embedding, prompts, existing_mask, reserved).mask
        assert mask[90, 100]
        assert mask[large].mean() < 0.2


def test_one_point_on_a_shirt_selects_the_whole_person(segmenter, data):
    clips = data / "clips"
    image = next(read_images(clips / "rollerblade.mp4"))
    expected = read_foreground(clips / "rollerblade/00000.png")
    box = Roi.from_mask(expected)
    y = box.y + box.height // 3
    point = np.median(np.flatnonzero(expected[y])), y
    prediction = segmenter.predict_mask(segmenter.embed(image), [Prompt(0, 1, points=(point,))])
    assert compute_iou(expected, prediction.mask) > 0.75


def test_roi_resolves_an_object_smaller_than_a_patch(small_segmenter):
    image, labels = render_discs((700, 300, 12), shape=(720, 1280))
    prompts = [Prompt(0, 1, box=(688, 288, 24, 24))]
    mask = small_segmenter.predict_mask(small_segmenter.embed(image), prompts).mask
    assert compute_iou(labels == 1, mask) > 0.85


def test_box_replaces_the_existing_mask(predict_mask):
    assert compute_iou(LABELS == 2, predict_mask(LABELS == 1, box=(139, 64, 72, 72))) > 0.9


def test_second_point_adds_an_object(predict_mask):
    mask = predict_mask(points=((90, 90), (280, 40)))
    assert compute_iou(np.isin(LABELS, (1, 3)), mask) > 0.9
    assert mask[LABELS == 3].mean() > 0.8


def test_point_adds_the_missing_part_and_keeps_the_rest(predict_mask):
    existing = (LABELS == 1) & (np.arange(SHAPE[1]) < 100) | (LABELS == 3)
    mask = predict_mask(existing, points=((120, 90),))
    assert mask[existing].all()
    assert compute_iou(np.isin(LABELS, (1, 3)), mask) > 0.9


def test_negative_point_removes_the_touching_object_and_keeps_the_rest(predict_mask):
    mask = predict_mask(LABELS > 0, negative_points=((180, 100),))
    assert compute_iou(np.isin(LABELS, (1, 3)), mask) > 0.93
    assert mask[LABELS == 3].all()


def test_points_that_agree_with_the_mask_change_nothing(predict_mask):
    mask = predict_mask(LABELS == 1, points=((100, 90),), negative_points=((320, 180),))
    assert np.array_equal(mask, LABELS == 1)


def test_adjacent_points_of_opposite_sign_are_both_honored(predict_mask):
    mask = predict_mask(points=((100, 90),), negative_points=((102, 90),))
    assert mask[90, 100]
    assert not mask[90, 102]


def test_supplied_mask_is_returned_exactly(predict_mask):
    supplied = np.random.default_rng(0).random(SHAPE) < 0.5
    assert np.array_equal(predict_mask(mask=supplied, points=((1, 1),)), supplied)


def test_negative_points_alone_give_an_empty_mask(predict_mask):
    assert not predict_mask(negative_points=((100, 90),)).any()


@pytest.mark.parametrize("max_count", [2, 8])
def test_split_instances_orders_touching_objects_by_area(small_segmenter, max_count):
    labels = split_instances(small_segmenter, IMAGE, LABELS > 0, max_count)
    assert labels.max() == min(max_count, 3)
    for label in range(1, labels.max() + 1):
        assert compute_iou(label == LABELS, labels == label) > 0.93
    assert np.array_equal(labels > 0, (LABELS > 0) & (max_count >= LABELS))


@pytest.mark.parametrize("pixel_count", [0, 1])
def test_split_instances_accepts_a_tiny_foreground(small_segmenter, pixel_count):
    foreground = np.zeros(SHAPE, bool)
    foreground[0, :pixel_count] = True
    assert np.array_equal(split_instances(small_segmenter, IMAGE, foreground, 4), foreground)


def test_select_proposals_rejects_parts_groups_and_background():
    first, second = LABELS == 1, LABELS == 2
    part = first & (np.arange(SHAPE[1]) < 90)
    masks = [part, part, first | second, ~first, *[first] * 4, *[second] * 3]
    accepted = select_proposals(np.where(masks, 5.0, -5.0), first | second, InstanceConfig())
    assert np.array_equal(np.array(accepted) > 0, [first, second])


@given(st.data(), st.integers(1, 500), st.integers(1, 500))
def test_roi_contains_its_box_and_stays_inside_the_image(draws, height, width):
    left, top = (draws.draw(st.integers(0, size - 1)) for size in (width, height))
    sizes = (draws.draw(st.integers(1, size)) for size in (width - left, height - top))
    box = Roi(left, top, *sizes)
    roi = box.add_context((height, width), 2.2, 0.2)
    assert 0 <= roi.x <= box.x < box.x + box.width <= roi.x + roi.width <= width
    assert 0 <= roi.y <= box.y < box.y + box.height <= roi.y + roi.height <= height


def test_backbone_directory_without_the_checkpoint_is_an_error(tmp_path):
    with pytest.raises(MissingWeightsError, match="hiera-tiny"):
        SAM2_TINY.locate(tmp_path)


@pytest.mark.parametrize(
    ("ious", "expected_width"),
    [((0.9, 0.9, 0.9), 48), ((0.1, 0.9, 0.9), 32), ((0.3, 0.2, 0.1), 16)],
)
def test_point_adds_the_largest_reliable_region_or_else_the_smallest(
    small_segmenter, monkeypatch, ious, expected_width
):
    embedding, existing = small_segmenter.embed(IMAGE[:64, :64]), np.zeros((64, 64), bool)
    existing[:, 60:] = True
    logits = np.full((3, 64, 64), -10, np.float32)
    for each, width in zip(logits, (48, 32, 16), strict=True):
        each[16:48, :width] = 10
    monkeypatch.setattr(small_segmenter, "_decode", lambda *_: (logits, np.array(ious)))
    mask = small_segmenter.predict_mask(embedding, [Prompt(0, 1, points=((4, 32),))], existing).mask
    assert (mask & ~existing)[32].sum() == expected_width


@pytest.mark.parametrize("existing", [LABELS == 3, np.zeros(SHAPE, bool)], ids=["found", "lost"])
@pytest.mark.parametrize("point", [(280, 64), (30, 160)], ids=["near", "far"])
def test_corrective_point_that_misses_does_not_take_the_backdrop(small_segmenter, existing, point):
    embedding, prompts = small_segmenter.embed(IMAGE), [Prompt(0, 3, points=(point,))]
    mask = small_segmenter.predict_mask(embedding, prompts, existing).mask
    assert mask[point[::-1]]
    assert mask[LABELS == 0].mean() < 0.15


def test_ground_that_stops_short_of_the_border_is_a_backdrop_and_a_large_object_is_not():
    ground, large_object = np.zeros((2, 480, 854), bool)
    ground[200:-4, 4:-4] = large_object[60:, 200:650] = True
    assert (is_backdrop(ground), is_backdrop(large_object)) == (True, False)


def test_first_point_can_select_the_backdrop(predict_mask):
    assert compute_iou(LABELS == 0, predict_mask(points=((30, 160),))) > 0.8
