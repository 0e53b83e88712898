"""The CUDA backend's tensor code: on the CPU against ONNX Runtime, on a fake GPU, and on a GPU."""

import os
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from primacut.evaluation.metrics import compute_iou
from primacut.local import get_shared_loader
from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings
from primacut_core.video.opening import open_path
from primacut_core.video.source import DevicePlanes
from primacut_models.inference import devices, programs
from primacut_models.inference.backend import SAM2_PROGRAMS, RoiLogits, snap_roi
from primacut_models.inference.resampling import paste_objects
from primacut_models.inference.sam2_programs import SAM2_PROGRAM_CLASSES
from primacut_models.inference.torch_backend import TorchBackend
from primacut_models.methods.csnet.config import PRESETS
from primacut_models.methods.csnet.method import PROGRAMS
from primacut_models.methods.csnet.roi_predictor import EMPTY_MEMORY, RoiPredictor
from primacut_models.modeling.csnet import CSNet
from primacut_models.modeling.temporal_fusion import TemporalFusion
from primacut_models.ops import nrf
from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.frame_pixels import read_luma_region, read_rgb_region
from primacut_models.ops.network_inputs import build_guidance
from primacut_models.tracking.consensus import (
    ConsensusConfig,
    build_superpixel_map,
    compute_consensus,
)
from primacut_worker.pipeline.loader import MethodLoader
from tests.support.clips import render_disc_frame
from tests.support.scenes import segment_to_labels

SHAPE = (240, 426)


@pytest.fixture(scope="module")
def onnx_backend():
    return get_shared_loader().load_method("csnet").backend


@pytest.fixture(scope="module")
def frame(clip):
    return next(open_path(clip, Settings()).read_frames())


def convert_to_nv12(frame):
    """NumPy arrays export DLPack, as NVDEC's planes do."""
    y, u, v, matrix = frame.planes
    return SimpleNamespace(planes=DevicePlanes(y.copy(), np.dstack([u, v]), matrix))


def convert_to_rgb(frame):
    return SimpleNamespace(
        planes=None, shape=frame.shape, to_rgb=frame.to_rgb, decoder_resize_threshold=0.5
    )


@pytest.mark.parametrize("convert", [lambda frame: frame, convert_to_nv12, convert_to_rgb])
def test_crops_of_both_backends_match_the_rgb_frame(onnx_backend, frame, convert):
    roi = snap_roi(Box(0.2, 0.1, 0.7, 0.9), SHAPE)
    expected = cv2.resize(roi.crop(frame.to_rgb()), (160, 160)).astype(float)
    torch_backend = TorchBackend([], "cpu", None)
    crop = torch_backend.crop_frames(torch_backend.load_frames([convert(frame)]), [roi], 160)
    assert np.abs(crop[0].numpy() - expected).mean() < 2.5
    assert np.abs(onnx_backend.crop_frames([frame], [roi], 160)[0] - expected).mean() < 2.5


@pytest.mark.parametrize("region", [FULL_FRAME, snap_roi(Box(0.2, 0.1, 0.7, 0.9), SHAPE)])
@pytest.mark.parametrize("shape", [(20, 36), (90, 160)])
def test_a_region_is_the_same_with_and_without_planes(frame, region, shape):
    without_planes = convert_to_rgb(frame)
    expected = read_rgb_region(frame, region, shape).astype(float)
    assert np.abs(read_rgb_region(without_planes, region, shape) - expected).mean() < 5
    lumas = [read_luma_region(each, region, shape).ravel() for each in (frame, without_planes)]
    assert np.corrcoef(lumas)[0, 1] > 0.95


@given(st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_both_backends_paste_the_same_labels(onnx_backend, seed, object_count):
    rng, objects, shape = np.random.default_rng(seed), [], (45, 71)
    for label in range(1, object_count + 1):
        roi = snap_roi(Box(*rng.uniform(0, 0.4, 2), *rng.uniform(0.6, 1, 2)), shape)
        logits = cv2.resize(rng.standard_normal((3, 3), np.float32), (16, 16))
        objects.append(RoiLogits(label, [roi], logits[None]))
    expected = onnx_backend.paste_masks(objects, shape)
    tensors = [each._replace(logits=torch.from_numpy(each.logits)) for each in objects]
    actual = TorchBackend([], "cpu", None).paste_masks(tensors, shape)
    assert (actual.labels != expected.labels).mean() < 0.002
    for pasted in (actual, expected):
        for label, (pixel_count, *box) in enumerate(pasted.extents[0].tolist(), 1):
            mask = (pasted.labels[0] == label).view(np.uint8)
            assert pixel_count == mask.sum()
            assert not pixel_count or tuple(box) == cv2.boundingRect(mask)


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 5), min_size=1, max_size=5))
def test_a_padded_batch_of_references_gives_the_same_consensus(onnx_backend, seed, grid_sizes):
    rng, config = np.random.default_rng(seed), ConsensusConfig(max_squared_distance=5)

    def build_map(size):
        image = rng.integers(0, 256, (16 * size, 16 * size, 3), np.uint8)
        keys = 0.3 * rng.standard_normal((size, size, 8))
        return build_superpixel_map(image, image[::2, ::2, 0].copy(), keys, config)

    current, *references = map(build_map, grid_sizes)
    expected = compute_consensus(current, references, config, onnx_backend)
    actual = compute_consensus(current, references, config, TorchBackend([], "cpu", None))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_backend_gives_the_masks_of_onnx_runtime(clip, monkeypatch, device):
    """In half precision on either device."""
    if device == "cuda" and not torch.cuda.is_available():
        assert not os.environ.get("FAIL_WITHOUT_CUDA"), "FAIL_WITHOUT_CUDA is set, but no GPU works"
        pytest.skip("no CUDA device")
    expected = segment_to_labels(clip, quality="fast")
    backend = TorchBackend(PROGRAMS, device, None)
    backend.batch_size = 4  # The clip's six frames then cross a batch boundary.
    monkeypatch.setattr(get_shared_loader().load_method("csnet"), "backend", backend)
    actual = segment_to_labels(clip, quality="fast")
    assert all(mask.any() for mask in expected)
    assert min(compute_iou(a > 0, b > 0) for a, b in zip(expected, actual, strict=True)) > 0.95


def test_only_truncated_frames_of_a_batch_run_again(frame, monkeypatch):
    backend = TorchBackend(["csnet"], "cpu", None, torch.float32)
    predictor = RoiPredictor(
        backend, PRESETS["fast"].frame_roi._replace(use_memory=False), SHAPE, FULL_FRAME
    )
    whole = Box.from_mask(render_disc_frame(0)[1])
    boxes = [whole, whole._replace(right=whole.right - 0.25 * whole.width), whole.scale(1.2)]

    def predict(selected):
        crop_rois = partial(backend.crop_frames, backend.load_frames([frame] * len(selected)))
        return predictor.predict(crop_rois, selected, EMPTY_MEMORY)

    expected = [predict([box]) for box in boxes]
    monkeypatch.setattr(backend, "run", Mock(wraps=backend.run))
    actual = predict(boxes)
    assert [len(call.args[1]) for call in backend.run.call_args_list] == [3, 1]
    assert actual.rois == [each.rois[0] for each in expected]
    expected_logits = torch.cat([each.output.logits for each in expected])
    torch.testing.assert_close(actual.output.logits, expected_logits, atol=0.01, rtol=0)


def run_on_fake_gpu(program, *inputs):
    """Call it inside a FakeTensorMode, with `program` built outside it."""
    state = {
        name: torch.empty(tensor.shape, dtype=torch.float16, device="cuda")
        for name, tensor in [*program.named_parameters(), *program.named_buffers()]
    }
    return torch.func.functional_call(program, state, inputs)


@pytest.mark.parametrize("name", SAM2_PROGRAMS)
def test_sam2_program_stays_on_the_device_in_half_precision(name):
    program = SAM2_PROGRAM_CLASSES[name]().eval()
    examples = programs.build_export_signature(name).example_inputs
    # Features come from another program. Other inputs are the host's float32 or integers.
    feature_count = {"sam2_image_encoder": 0, "sam2_mask_decoder": 3}.get(name, 1)
    with FakeTensorMode(), torch.no_grad():
        inputs = [
            torch.empty(
                each.shape, dtype=torch.float16 if i < feature_count else each.dtype, device="cuda"
            )
            for i, each in enumerate(examples)
        ]
        outputs = run_on_fake_gpu(program, *inputs)
    assert {(each.device.type, each.dtype) for each in outputs} == {("cuda", torch.float16)}


def test_batch_stays_on_the_device_and_never_synchronizes(frame, monkeypatch):
    """On a fake GPU, a tensor left on the CPU raises, and so does reading a tensor's value."""

    def stack_on_device(arrays):
        stacked = np.stack(arrays)
        return torch.empty(stacked.shape, dtype=getattr(torch, stacked.dtype.name), device="cuda")

    backend = TorchBackend([], "cuda", None)
    monkeypatch.setattr(backend, "_stack_on_device", stack_on_device)
    rois, guidance = [Box(0, 0, 0.5, 1)] * 3, np.stack([build_guidance((4, 4), is_roi=True)] * 3)
    program = programs.CSNetProgram(CSNet()).half().eval()
    with FakeTensorMode(), torch.no_grad():
        crops = backend.crop_frames(backend.load_frames([frame] * 3), rois, 128)
        inputs = crops, *map(backend.to_device, (guidance, *EMPTY_MEMORY))
        logits, _, thumbnails, *_ = run_on_fake_gpu(program, *inputs)
        (fused,) = TemporalFusion()(logits, thumbnails)
        edges = backend.to_device(np.zeros((1, 4), np.float32))
        packed, extents = paste_objects([(edges, fused)] * 2, SHAPE)
    assert (packed.device.type, packed.shape, packed.dtype) == (
        "cuda",
        (1, 2, 240, 54),
        torch.uint8,
    )
    assert (extents.device.type, extents.shape) == ("cuda", (1, 2, 5))


def test_neighbor_search_stays_on_the_device():
    with FakeTensorMode():
        features = torch.empty(3, 20, 8, device="cuda")
        distances = nrf.compute_squared_distances(features[0], features)
        neighbors = nrf.find_neighbors(distances, 4, torch)
    assert {(each.device.type, each.shape) for each in neighbors} == {("cuda", (3, 20, 4))}


def test_unusable_gpu_is_skipped_by_auto_and_refused_by_name(monkeypatch, caplog):
    def fail_like_an_old_card(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore lines")

    monkeypatch.setattr(devices, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch, "ones", fail_like_an_old_card)
    assert devices.select_device("auto") == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(PrimacutError, match=r"PRIMACUT_DEVICE is cuda:1, but .*no kernel image"):
        MethodLoader(Settings(device="cuda:1")).load_method("csnet")


@pytest.mark.parametrize(("content", "message"), [(None, "is missing"), (b"other", "is not")])
def test_wrong_backbone_file_is_named(tmp_path, content, message):
    path = tmp_path / "dinov2-small/model.safetensors"
    if content:
        path.parent.mkdir()
        path.write_bytes(content)
    loader = MethodLoader(Settings(device="cpu", trunk_dir=tmp_path, cache_dir=tmp_path))
    with pytest.raises(PrimacutError, match=f"{path} {message}"):
        loader.load_method("csnet")
