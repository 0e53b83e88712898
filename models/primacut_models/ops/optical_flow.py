"""Dense optical flow (DIS), warping, and camera motion compensation."""

from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.ops.resize import compute_shape, resize_image

FLOW_PIXEL_COUNT = 320 * 180
# The image pyramid of DIS needs at least this many pixels on each side.
MIN_FLOW_SIDE = 64


class FlowConfig(NamedTuple):
    """Parameters of `cv2.DISOpticalFlow`. `finest_scale` 0 is full resolution, 1 is half."""

    preset: int
    finest_scale: int
    patch_size: int = 8


FAST_FLOW = FlowConfig(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST, finest_scale=1)


def compute_flow_shape(image_shape: tuple[int, ...]) -> tuple[int, int]:
    return compute_shape(image_shape[1] / image_shape[0], FLOW_PIXEL_COUNT, min_side=MIN_FLOW_SIDE)


def build_flow_input(image: np.ndarray) -> np.ndarray:
    """Convert (height, width, 3) RGB to uint8 grayscale of about `FLOW_PIXEL_COUNT` pixels."""
    return resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), *compute_flow_shape(image.shape))


def compute_optical_flow(
    source: np.ndarray, target: np.ndarray, config: FlowConfig = FAST_FLOW
) -> np.ndarray:
    """Return each `source` pixel's (x, y) displacement to `target`, in pixels.

    The inputs are (height, width) uint8; the result is (height, width, 2) float32.
    """
    solver = cv2.DISOpticalFlow.create(config.preset)
    solver.setFinestScale(config.finest_scale)
    solver.setPatchSize(config.patch_size)
    return solver.calc(source, target, None)  # type: ignore[call-overload]


def warp_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at (height, width, 2) float32 (x, y) pixel coordinates."""
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def compute_residual_flow(
    flow: np.ndarray, *, inlier_pixels: float = 1.0, noise_pixels: float = 0.3
) -> np.ndarray:
    """Subtract the affine camera motion from `flow`, and compress the rest logarithmically.

    Args:
        flow: (height, width, 2) float32, in pixels.
        inlier_pixels: The RANSAC threshold of the camera model.
        noise_pixels: The speed below which the compression is about linear.

    Returns:
        (height / 2, width / 2, 3) float32: x, y and speed.
    """
    flow = flow[::2, ::2]
    coordinates = 2 * build_pixel_grid(flow.shape)
    subsample = np.s_[2::6, 2::6]
    camera_motion, _ = cv2.estimateAffine2D(
        coordinates[subsample].reshape(-1, 2),
        (coordinates[subsample] + flow[subsample]).reshape(-1, 2),
        ransacReprojThreshold=inlier_pixels,
        maxIters=100,
    )
    if camera_motion is not None:
        flow = coordinates + flow - cv2.transform(coordinates, camera_motion)
    x, y = cv2.split(np.ascontiguousarray(flow))
    speed = cv2.magnitude(x, y) + 1e-6
    compressed = np.log1p(speed / noise_pixels) / 2
    return cv2.merge([x * compressed / speed, y * compressed / speed, compressed])


def build_pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return each pixel's (x, y) coordinates as (height, width, 2) float32."""
    x, y = np.arange(shape[1], dtype=np.float32), np.arange(shape[0], dtype=np.float32)
    return cv2.merge(np.meshgrid(x, y))
