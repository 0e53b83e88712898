"""The analyze stage: shot boundaries, and what is salient in a few frames a second."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, chain, groupby
from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.inference.backend import InferenceBackend, NetworkOutput
from primacut_models.methods.csnet.artifacts import CSNetAnalysis, FrameAnalysis
from primacut_models.methods.csnet.config import CSNetConfig
from primacut_models.methods.csnet.roi_predictor import EMPTY_MEMORY
from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.confidence import compute_sigmoid
from primacut_models.ops.frame_pixels import read_luma_region, read_rgb_region
from primacut_models.ops.frames import Frame
from primacut_models.ops.letterbox import DETECTION_SHAPE, find_active_box
from primacut_models.ops.network_inputs import CELLS_PER_PATCH, build_guidance
from primacut_models.ops.optical_flow import (
    compute_flow_shape,
    compute_optical_flow,
    compute_residual_flow,
)
from primacut_models.ops.parallel import FrameThreadPool, Window
from primacut_models.ops.resize import compute_shape, resize_image
from primacut_models.tracking.consensus import build_superpixel_map
from primacut_models.tracking.sampling import sample_frames
from primacut_models.tracking.shot_detection import ShotFrame, ShotScanner

PIXELS_PER_PATCH = 16
# The frames that motion is measured against, best first. Two apart survives a repeated frame.
MOTION_OFFSETS = (2, -2, 1, -1)
JPEG_QUALITY = 88


class FullFrameInput(NamedTuple):
    pts: int
    time_seconds: float
    active_box: Box
    jpeg: bytes
    image: np.ndarray
    motion: np.ndarray
    """At the resolution of the guidance."""

    @property
    def grid(self) -> tuple[int, int]:
        return self.image.shape[0] // PIXELS_PER_PATCH, self.image.shape[1] // PIXELS_PER_PATCH


class FullFramePrediction(NamedTuple):
    source: FullFrameInput
    logits: np.ndarray
    keys: np.ndarray
    static_logits: np.ndarray | None


def analyze_chunk(
    frames: Iterable[Frame],
    config: CSNetConfig,
    object_count: int,
    backend: InferenceBackend,
    threads: FrameThreadPool,
) -> CSNetAnalysis:
    shapes: set[tuple[int, int]] = set()

    def record_shapes() -> Iterator[Frame]:
        for frame in frames:
            shapes.add(frame.shape)
            yield frame

    scanner = ShotScanner(record_shapes(), threads)
    windows = sample_frames(scanner, config.sample_interval_seconds)
    inputs = threads.map(partial(_prepare_input, config=config), windows)
    batches = (
        batch
        for _, group in groupby(inputs, key=lambda each: each.grid)
        for batch in batched(group, backend.batch_size, strict=False)
    )
    predict = partial(_predict_batch, backend=backend, needs_static=object_count > 1)
    predictions = chain.from_iterable(backend.map_batches(predict, batches))
    sampled_frames = list(threads.map(partial(_summarize_prediction, config=config), predictions))
    return CSNetAnalysis(
        **dict(scanner.finish()),
        frame_shape=max(shapes, default=(0, 0)),
        sampled_frames=sampled_frames,
    )


def read_stored_image(frame: Frame, config: CSNetConfig) -> np.ndarray:
    """Return the frame as RGB of at most `stored_image_pixel_count` pixels."""
    height, width = frame.shape
    scale = min((config.stored_image_pixel_count / (height * width)) ** 0.5, 1)
    shape = max(round(height * scale), 1), max(round(width * scale), 1)
    return read_rgb_region(frame, FULL_FRAME, shape)


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode RGB as if it were BGR, which `cv2.imdecode` undoes."""
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()


def _prepare_input(window: Window[ShotFrame], config: CSNetConfig) -> FullFrameInput:
    frame = window.current.frame
    stored = read_stored_image(frame, config)
    gray = cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY)
    active_box = find_active_box(resize_image(gray, *DETECTION_SHAPE))
    image = active_box.crop(stored)
    grid = compute_shape(image.shape[1] / image.shape[0], config.full_frame_patch_count, min_side=8)

    neighbor = [*window.get_neighbors(*MOTION_OFFSETS), window.current][0].frame
    flow_shape = compute_flow_shape(image.shape)
    source, target = (read_luma_region(each, active_box, flow_shape) for each in (frame, neighbor))
    motion = compute_residual_flow(compute_optical_flow(source, target))
    return FullFrameInput(
        frame.pts,
        frame.time_seconds,
        active_box,
        encode_jpeg(stored),
        resize_image(image, grid[0] * PIXELS_PER_PATCH, grid[1] * PIXELS_PER_PATCH),
        resize_image(motion, grid[0] * CELLS_PER_PATCH, grid[1] * CELLS_PER_PATCH),
    )


def _predict_batch(
    batch: Sequence[FullFrameInput], *, backend: InferenceBackend, needs_static: bool
) -> list[FullFramePrediction]:
    images = backend.to_device(np.stack([each.image for each in batch]))

    def predict(motions: Iterable[np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
        grid = batch[0].grid
        guidance = np.stack([build_guidance(grid, is_roi=False, motion=each) for each in motions])
        output = NetworkOutput(*backend.run("csnet", images, guidance, *EMPTY_MEMORY))
        return backend.to_host(output.logits), backend.to_host(output.keys)

    logits, keys = predict(each.motion for each in batch)
    is_empty = logits.max((1, 2)) < 0
    static_logits: Sequence[np.ndarray | None] = [None] * len(batch)
    if needs_static or is_empty.any():
        without_motion, _ = predict([None] * len(batch))
        # On a featureless backdrop, the subject's motion passes for the camera's, and misleads.
        logits[is_empty] = without_motion[is_empty]
        if needs_static:
            static_logits = list(without_motion)
    return list(map(FullFramePrediction, batch, logits, keys, static_logits, strict=True))


def _summarize_prediction(prediction: FullFramePrediction, config: CSNetConfig) -> FrameAnalysis:
    source, logits, keys, static_logits = prediction
    shape = logits.shape

    def quantize(values: np.ndarray) -> np.ndarray:
        return np.uint8(255.5 * resize_image(values, *shape).clip(0, 1))

    return FrameAnalysis(
        pts=source.pts,
        time_seconds=source.time_seconds,
        active_box=source.active_box,
        jpeg=source.jpeg,
        saliency=build_superpixel_map(
            source.image,
            quantize(compute_sigmoid(logits)),
            keys.reshape(*source.grid, -1),
            config.consensus,
        ),
        speed=quantize(source.motion[..., 2]),
        static_saliency=None if static_logits is None else quantize(compute_sigmoid(static_logits)),
    )
