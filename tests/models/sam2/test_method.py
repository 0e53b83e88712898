from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

import primacut
from benchmarks.sam2_peer import normalize_image
from primacut.evaluation.metrics import compute_iou
from primacut_models.inference.backend import SAM2_PROGRAMS
from primacut_models.inference.torch_backend import TorchBackend
from primacut_models.methods.base import Prompt, PromptError, TrackRequest
from primacut_models.methods.sam2.config import PRESETS
from primacut_models.methods.sam2.method import Sam2Method
from primacut_models.methods.sam2.network import Sam2Network, load_network
from primacut_models.methods.sam2.object_tracker import (
    RECENT_POINTER_COUNT,
    FrameEncoder,
    ObjectTracker,
)
from primacut_models.tracking.artifacts import ChunkAnalysis
from primacut_models.weights import SAM2_TINY
from tests.support.clips import render_disc_frame, write_clip
from tests.support.discs import SHAPE, render_discs

CONFIG = replace(PRESETS["standard"], input_size=224, sample_stride=2)
REFERENCE_SIZE = 256


@dataclass
class ArrayFrame:
    pts: int
    image: np.ndarray
    shape: tuple[int, int] = SHAPE
    is_overlap: bool = False

    def to_rgb(self, shape):
        assert shape == self.shape
        return self.image


class Clip:
    """Frames in memory, whose `pts` are their indices."""

    def __init__(self, discs_by_frame, chunk_size=100, shot_start_pts=()):
        images, self.labels = zip(*(render_discs(*discs) for discs in discs_by_frame), strict=True)
        self.frames = [ArrayFrame(pts, image) for pts, image in enumerate(images)]
        self.chunks = [self.frames[i : i + chunk_size] for i in range(0, len(images), chunk_size)]
        self.analyses = [
            ChunkAnalysis(
                frame_pts=[frame.pts for frame in chunk],
                frame_times_seconds=[frame.pts / 25 for frame in chunk],
                shot_start_pts=[frame.pts for frame in chunk if frame.pts in shot_start_pts],
                uniform_pts=[],
            )
            for chunk in self.chunks
        ]
        self.decoded_pts = []

    def read_frames(self, ascending_pts):
        assert list(ascending_pts) == sorted(ascending_pts)
        self.decoded_pts += ascending_pts
        return (self.frames[pts] for pts in ascending_pts)

    def track(self, method, prompts):
        request = TrackRequest(prompts, "select", self.read_frames, lambda: None)
        return list(method.track(self.analyses, CONFIG, request, object_count=1))

    def segment(self, method, prompts):
        """The last chunk runs first, so that none can use state from its predecessor."""
        pairs = zip(self.chunks, self.track(method, prompts), strict=True)
        chunks = [list(method.segment(chunk, plan, CONFIG)) for chunk, plan in list(pairs)[::-1]]
        return [result for results in chunks[::-1] for result in results]

    def compute_ious(self, results, label):
        pairs = zip(self.labels, results, strict=True)
        return [
            compute_iou(expected == label, result.labels == label) for expected, result in pairs
        ]


@pytest.fixture
def method(context, small_segmenter):
    method = Sam2Method(context)
    method._segmenter = small_segmenter
    return method


def test_tracks_two_objects_in_both_directions_across_chunks(method):
    clip = Clip([[(60 + 12 * i, 55, 22), (250 - 8 * i, 130, 40)] for i in range(8)], chunk_size=3)
    prompts = [Prompt(1, 2, box=(202, 90, 80, 80)), Prompt(5, 1, points=((120, 55),))]
    results = clip.segment(method, prompts)
    assert [result.pts for result in results] == list(range(8))
    assert min(clip.compute_ious(results, 1) + clip.compute_ious(results, 2)) > 0.85
    first, second = results[-1].objects
    assert 0.7 < first.confidence != second.confidence > 0.7


def test_supplied_mask_is_exact_and_outranks_a_tracked_object(method):
    clip = Clip([[(160, 90, 50)]] * 2)
    supplied = np.random.default_rng(0).random(SHAPE) < 0.3
    results = clip.segment(
        method, [Prompt(0, 1, mask=clip.labels[0] > 0), Prompt(1, 7, mask=supplied)]
    )
    assert np.array_equal(results[0].labels == 1, clip.labels[0] > 0)
    assert np.array_equal(results[1].labels == 7, supplied)
    assert compute_iou((clip.labels[1] > 0) & ~supplied, results[1].labels == 1) > 0.9


def test_hidden_object_is_reported_lost_and_found_again_outside_its_roi(method):
    clip = Clip([[(50, 60, 25)], [(54, 60, 25)], [None], [(260, 120, 25)]])
    results = clip.segment(method, [Prompt(0, 1, mask=clip.labels[0] > 0)])
    assert [result.lost_labels for result in results] == [(), (), (1,), ()]
    assert clip.compute_ious(results, 1)[3] > 0.8


def test_negative_point_corrects_the_tracked_mask_from_its_frame_on(method):
    clip = Clip([[(110 + 3 * i, 90, 50), (190 + 3 * i, 100, 36)] for i in range(3)])
    prompts = [Prompt(0, 1, mask=clip.labels[0] > 0), Prompt(1, 1, negative_points=((195, 100),))]
    corrected = clip.segment(method, prompts)[1].labels
    assert compute_iou(clip.labels[1] == 1, corrected == 1) > 0.9


def test_only_the_point_that_defines_an_object_can_select_the_backdrop(method):
    clip, point = Clip([[(160, 90, 50)], [None]]), Prompt(1, 1, points=((30, 160),))
    assert clip.segment(method, [point])[1].labels.mean() > 0.8
    corrected = clip.segment(method, [Prompt(0, 1, mask=clip.labels[0] > 0), point])
    assert corrected[1].labels.mean() < 0.15


def test_prompt_does_not_cross_a_shot_boundary(method):
    clip = Clip([[(160, 90, 50)]] * 4, chunk_size=3, shot_start_pts=(1, 3))
    results = clip.segment(method, [Prompt(2, 1, mask=clip.labels[2] > 0)])
    assert [len(result.objects) for result in results] == [0, 1, 1, 0]


def test_prompt_on_the_first_frame_of_one_chunk_needs_no_sparse_pass(method):
    clip = Clip([[(160, 90, 50)]] * 9)
    clip.track(method, [Prompt(0, 1, mask=clip.labels[0] > 0)])
    assert clip.decoded_pts == [0]


def test_negative_points_need_the_label_in_their_own_shot(method):
    clip = Clip([[(160, 90, 50)]] * 2, shot_start_pts=(1,))
    prompts = [
        Prompt(0, 3, negative_points=((5, 5),), frame_index=40),
        Prompt(1, 3, points=((160, 90),)),
    ]
    with pytest.raises(PromptError, match="label 3 on frame 40 has only negative_points"):
        clip.track(method, prompts)


@pytest.fixture(scope="module")
def float_network():
    return Sam2Network(TorchBackend(SAM2_PROGRAMS, "cpu", None, torch.float32))


@pytest.fixture(scope="module")
def reference():
    """transformers' model at a quarter of the published input size, which `best` shares."""
    published = Sam2VideoConfig.from_pretrained(SAM2_TINY.repository, revision=SAM2_TINY.revision)
    assert PRESETS["best"].input_size == published.image_size
    assert published.max_object_pointers_in_encoder == RECENT_POINTER_COUNT + 1
    size = published.image_size = published.prompt_encoder_config.image_size = REFERENCE_SIZE
    published.memory_attention_rope_feat_sizes = [size // 16] * 2
    published.vision_config.backbone_feature_sizes = [[size // n] * 2 for n in (4, 8, 16)]
    return Sam2VideoModel.from_pretrained(
        SAM2_TINY.repository, revision=SAM2_TINY.revision, config=published
    ).requires_grad_(False)


def test_best_matches_the_transformers_predictor(float_network, reference):
    size = REFERENCE_SIZE
    # More frames than the memory holds, and one in which the object is hidden.
    discs = [None if i == 3 else (80 + 9 * i, 100, 40) for i in range(9)]
    images, labels = zip(*(render_discs(disc, shape=(size, size)) for disc in discs), strict=True)
    session = Sam2VideoInferenceSession(video_height=size, video_width=size, dtype=torch.float32)
    mask = torch.from_numpy(labels[0]).float()[None, None]
    session.add_mask_inputs(session.obj_id_to_idx(1), 0, mask)
    session.obj_with_new_inputs = [1]

    tracker = ObjectTracker(float_network, replace(PRESETS["best"], input_size=size))
    for index, image in enumerate(images):
        logits = reference(session, frame=normalize_image(image)).pred_masks
        expected = torch.nn.functional.interpolate(logits, size, mode="bilinear")[0, 0].numpy()
        frame = FrameEncoder(float_network, image, index, size)
        if index == 0:
            tracker.add_prompt(frame, labels[0] > 0)
        elif discs[index] is None:
            assert expected.max() < 0
            assert not tracker.predict_mask(frame).mask.any()
        else:
            np.testing.assert_allclose(tracker.predict_mask(frame).logits, expected, atol=0.02)


@pytest.mark.parametrize(
    "points", [[(90, 100, 1)], [(40, 50, 2), (140, 150, 3)], [(90, 100, 1), (170, 100, 0)]]
)
def test_points_give_the_logits_of_transformers(float_network, reference, points):
    image, _ = render_discs((90, 100, 50), (170, 100, 40), shape=(REFERENCE_SIZE,) * 2)
    query = torch.tensor(points)[None, None]
    expected = reference._single_frame_forward(
        normalize_image(image)[None],
        input_points=query[..., :2] - 0.5,
        input_labels=query[..., 2],
        multimask_output=len(points) == 1,
    )
    scaled = np.float32(np.divide(points, (REFERENCE_SIZE, REFERENCE_SIZE, 1)))
    actual = float_network.decode_points(float_network.encode_image(image, REFERENCE_SIZE), scaled)
    np.testing.assert_allclose(actual.predicted_ious, expected.iou_scores[0, 0], atol=1e-3)
    best_logits = actual.logits[actual.predicted_ious.argmax()]
    np.testing.assert_allclose(best_logits, expected.pred_masks.squeeze(), atol=0.02)


# The second size has padded attention windows.
@pytest.mark.parametrize("size", [224, 320])
def test_onnx_runtime_tracks_like_torch(context, float_network, size):
    images, labels = zip(*(render_discs((80 + 9 * i, 100, 40)) for i in range(3)), strict=True)
    predictions = []
    for network in (float_network, load_network(context)):
        tracker = ObjectTracker(network, replace(PRESETS["best"], input_size=size))
        first, *others = (FrameEncoder(network, each, i, size) for i, each in enumerate(images))
        tracker.add_prompt(first, labels[0] > 0)
        predictions.append([tracker.predict_mask(frame) for frame in others])
    for expected, actual in zip(*predictions, strict=True):
        assert expected.mask.any()
        assert compute_iou(expected.mask, actual.mask) > 0.98
        assert actual.confidence == pytest.approx(expected.confidence, abs=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
def test_cuda_matches_the_cpu(context):
    clip = Clip([[(60 + 12 * i, 55, 22)] for i in range(6)], chunk_size=3)
    prompts = [Prompt(2, 1, points=((84, 55),))]
    expected = clip.segment(Sam2Method(context), prompts)
    results = clip.segment(Sam2Method(replace(context, device="cuda")), prompts)
    for cpu, cuda in zip(expected, results, strict=True):
        assert compute_iou(cpu.labels > 0, cuda.labels > 0) > 0.95


def test_segment_runs_the_method_through_the_pipeline(tmp_path):
    images, expected = zip(*map(render_disc_frame, range(3)), strict=True)
    path = write_clip(tmp_path / "disc.mp4", images)
    prompts = [{"frame_index": 1, "label": 2, "box": [105, 52, 136, 136]}]
    masks = primacut.segment(path, method="sam2", quality="fast", prompts=prompts)
    for mask, expected_mask in zip(masks, expected, strict=True):
        assert compute_iou(expected_mask, mask.labels == 2) > 0.9
