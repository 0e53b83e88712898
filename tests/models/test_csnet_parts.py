"""The parts of `csnet`, on hand-made inputs."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.linalg import hadamard
from torch.nn import functional

from primacut.evaluation.metrics import compute_iou
from primacut_models.inference.torch_backend import TorchBackend
from primacut_models.methods.csnet.artifacts import PlannedObject
from primacut_models.methods.csnet.confidence import estimate_confidence
from primacut_models.methods.csnet.config import PRESETS
from primacut_models.methods.csnet.roi_predictor import MaskStatistics, RoiPredictor
from primacut_models.modeling.dinov2 import IMAGENET_MEAN, IMAGENET_STD, Dinov2Backbone
from primacut_models.modeling.object_memory import Memory, MemoryReader
from primacut_models.modeling.temporal_fusion import TemporalFusion
from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.letterbox import find_active_box
from primacut_models.tracking.consensus import (
    ConsensusConfig,
    build_superpixel_map,
    compute_consensus,
)
from primacut_models.tracking.interpolation import TrackBox
from primacut_models.weights import DINOV2_SMALL

seeds = st.integers(0, 2**32 - 1)


@torch.no_grad()
def test_backbone_matches_transformers():
    from transformers import Dinov2Config, Dinov2Model

    state = load_file(DINOV2_SMALL.locate())
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    reference = Dinov2Model.from_pretrained(None, config=config, state_dict=dict(state)).eval()
    backbone = Dinov2Backbone()
    backbone.load_pretrained(state)

    # At the pretrained grid size, neither interpolates its position embeddings.
    image = torch.rand(1, 3, 37 * 16, 37 * 16, generator=torch.Generator().manual_seed(0))
    patches = image.unfold(2, 16, 16).unfold(3, 16, 16).reshape(-1, 1, 16, 16)
    resized = functional.interpolate(patches, 14, mode="bicubic").view(1, 3, 37, 37, 14, 14)
    pixels = resized.permute(0, 1, 2, 4, 3, 5).reshape(1, 3, 518, 518)
    expected = reference.embeddings((pixels - IMAGENET_MEAN) / IMAGENET_STD)
    tokens = backbone.embed_patches(2 * image - 1)
    torch.testing.assert_close(tokens, expected, atol=1e-4, rtol=1e-3)

    tokens = tokens[:, :50]
    expected = reference.encoder(tokens).last_hidden_state
    for block in backbone.blocks:
        tokens = block(tokens)
    torch.testing.assert_close(tokens, expected, atol=2e-3, rtol=1e-3)


@torch.no_grad()
def test_memory_readout_is_a_vote_that_ignores_empty_entries():
    keys = torch.eye(4, 128)[None]
    masks = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1.0]])[None, ..., None]
    memory = Memory(keys[None].expand(1, 3, 4, 128), masks.expand(1, 3, 4, 16), torch.ones(1, 3))
    memory.kinds[0, 2] = 0
    readout, match = MemoryReader()(keys, memory)
    assert match.expected[0].tolist() == pytest.approx([1, 0.5, 0, 0], abs=1e-3)
    torch.testing.assert_close(
        readout, MemoryReader()(keys, Memory(*(x[:, :2] for x in memory)))[0]
    )
    assert not MemoryReader()(keys, memory._replace(kinds=torch.zeros(1, 3)))[0].any()


def test_fusion_repairs_one_wrong_frame_only_where_the_images_agree():
    logits = torch.tensor([9.0, -9, 9]).view(3, 1, 1).expand(3, 16, 16)
    thumbnails = torch.zeros(3, 1, 8, 8)
    thumbnails[1, :, :, 4:] = 1
    (fused,) = TemporalFusion()(logits, thumbnails)
    assert (fused[0, :, :4] > 0).all()
    assert (fused[0, :, 10:] < 0).all()


@pytest.mark.parametrize("axis", [1, 2])
def test_fusion_repairs_a_thin_part_that_moves(axis):
    texture = torch.rand(1, 1, 24, 24, generator=torch.Generator().manual_seed(0))
    texture = functional.interpolate(2 * texture - 1, scale_factor=2, mode="bilinear")
    part = torch.full((1, 96, 96), -5.0)
    part[:, 44:50, 44:50] = 5
    thumbnails = torch.cat([texture.roll(shift, axis + 1) for shift in (-4, 0, 4)])
    logits = torch.cat([part.roll(-8, axis), torch.full_like(part, -5), part.roll(8, axis)])
    (fused,) = TemporalFusion()(logits, thumbnails)
    assert torch.equal(fused > 0, part > 0)


def test_consensus_restores_a_part_drops_a_neighbor_and_keeps_a_new_object():
    config = ConsensusConfig()

    def build_map(things, salient_things):
        """Each thing is a column of patches with a key of its own."""
        keys = (hadamard(128) / 128**0.5)[np.tile(things, (4, 1))]
        keys += 0.02 * np.random.default_rng(0).standard_normal(keys.shape)
        probability = np.isin(things, salient_things).repeat(8) * np.full((32, 1), 255, np.uint8)
        return build_superpixel_map(np.zeros((64, 128, 3), np.uint8), probability, keys, config)

    references = [build_map([0, 1, 2, 3, 4, 5, 6, 7], [1, 2])] * 6
    current = build_map([0, 1, 2, 3, 4, 5, 9, 7], [1, 4, 9])
    backend = TorchBackend([], "cpu", None)
    probability, support = compute_consensus(current, references, config, backend)
    assert (probability.mean(0)[4::8] > 0.5).tolist() == [0, 1, 1, 0, 0, 0, 1, 0]
    assert (support.mean(0)[4::8] > 0.5).tolist() == [0, 1, 1, 0, 0, 0, 0, 0]


@given(seeds)
def test_box_mask_renders_the_mask_that_it_was_made_from(seed):
    rng = np.random.default_rng(seed)
    center, axes = rng.integers(20, 100, 2).tolist(), rng.integers(12, 60, 2).tolist()
    mask = cv2.ellipse(np.zeros((120, 200), np.uint8), center, axes, 30, 0, 360, 1, -1) > 0
    box_mask = BoxMask.from_mask(mask)
    assert compute_iou(mask, box_mask.render(FULL_FRAME, mask.shape) > 0.5) > 0.95
    assert box_mask.area == pytest.approx(mask.mean(), rel=0.03)


@given(seeds, st.sampled_from([(16, 16), (7, 200), (481, 853), (2160, 3840)]))
def test_roi_covers_its_box_and_stays_in_the_frame(seed, shape):
    x, y = np.sort(np.random.default_rng(seed).random((2, 2)))
    box = Box(x[0], y[0], x[1], y[1])
    roi = RoiPredictor(None, PRESETS["standard"].frame_roi, shape, FULL_FRAME).build_roi(box)
    assert roi.union(box) == roi
    assert roi.union(FULL_FRAME) == FULL_FRAME
    assert all(each.start % 2 == 0 for each in roi.to_slices(shape))


def test_confidence_falls_when_a_part_is_missing_or_the_area_jumps():
    planned = PlannedObject(TrackBox(1, FULL_FRAME, is_detected=True), expected_area=0.2)
    whole = MaskStatistics(0.95, 0.02, 0, 0, 0, 0, 0)
    assert estimate_confidence(whole, 0.2, planned) > 0.9
    assert estimate_confidence(whole._replace(missing_fraction=0.4), 0.2, planned) < 0.8
    assert estimate_confidence(whole._replace(expected_error=0.2), 0.2, planned) < 0.8
    assert estimate_confidence(whole, 0.2, planned._replace(saliency_fraction=0.5)) < 0.8
    assert estimate_confidence(whole, 0.1, planned) < 0.8
    assert estimate_confidence(whole, 0.4, planned) < 0.8
    assert estimate_confidence(whole, 0.0, planned) == 0


@pytest.mark.parametrize("edges", [(0, 10, 100, 90), (0, 0, 100, 94), (15, 0, 100, 100)])
def test_black_bars_are_found_on_one_side_or_on_both(edges):
    left, top, right, bottom = edges
    gray = np.zeros((100, 100), np.uint8)
    gray[top:bottom, left:right] = 120
    assert find_active_box(gray) == pytest.approx(np.divide(edges, 100))
    assert find_active_box(cv2.circle(0 * gray, (50, 50), 30, 120, -1)) == FULL_FRAME
