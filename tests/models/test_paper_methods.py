"""The papers' methods, through the same pipeline as `csnet`."""

import numpy as np
import pytest

from primacut import segment
from primacut_models.methods.csnet_paper.config import ABLATIONS, PRESETS
from tests.support.clips import render_disc_frame, write_clip
from tests.support.scenes import compute_ious, segment_images, segment_to_labels

each_method = pytest.mark.parametrize("method", ["csnet-paper", "aco"])


@each_method
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_uniform_and_static_frames_give_no_nan(tmp_path, method):
    image, _ = render_disc_frame(0)
    video = write_clip(tmp_path / "clip.mp4", [np.full_like(image, 90)] * 2 + [image] * 2)
    masks = list(segment(video, method=method, quality="fast", objects=2))
    assert [0 <= mask.confidence <= 1 for mask in masks] == [True] * 4
    assert not masks[0].labels.any()


@each_method
@pytest.mark.parametrize(("frame_count", "shape"), [(1, (16, 16)), (2, (200, 8))])
def test_tiny_videos_get_masks_of_their_size(tmp_path, method, frame_count, shape):
    images = np.random.default_rng(0).integers(0, 255, (frame_count, *shape, 3), np.uint8)
    masks = segment_images(tmp_path, images, method=method, quality="fast", objects=3)
    assert [mask.shape for mask in masks] == [shape] * frame_count


@each_method
def test_letterboxed_video_with_two_shots(tmp_path, scenes, method):
    shots = scenes.read_clip("bus", 4), scenes.read_clip("horsejump-low", 4)
    images, truths = ([item for shot in shots for item in shot[part]] for part in (0, 1))
    letterboxed = [np.pad(image, ((40, 40), (0, 0), (0, 0))) for image in images]
    masks = np.array(segment_images(tmp_path, letterboxed, method=method))
    assert not masks[:, :39].any()
    assert compute_ious(truths, masks[:, 40:-40]).min() > 0.35


@each_method
def test_server_masks_equal_local_masks(client, clip, method):
    job = client.submit(clip, method=method, quality="fast")
    remote = [mask.labels for mask in client.masks(job)]
    assert np.any(remote)
    assert np.array_equal(remote, segment_to_labels(clip, method=method, quality="fast"))


def test_csnet_paper_labels_two_objects(tmp_path, scenes):
    images, truths = scenes.render_moving_objects(4, ["horse", "flamingo"])
    masks = np.array(segment_images(tmp_path, images, method="csnet-paper", objects=2))
    assert {np.median(masks[np.array(truths) == label]) for label in (1, 2)} == {1, 2}


def test_csnet_paper_ablation_without_background_branch_enlarges_the_mask(clip, monkeypatch):
    areas = {}
    for name, config in ABLATIONS.items():
        monkeypatch.setitem(PRESETS, "standard", config)
        (mask,) = segment(clip, method="csnet-paper", end=0.01)
        areas[name] = mask.area
    assert areas["foreground-alone"] > areas["without-nrf"] > 0
