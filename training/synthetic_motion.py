"""Motion for a still image: synthesize a second frame, and estimate flow as the product does.

Estimated flow has the defects of the real thing, so the network cannot read the mask from it.
"""

import cv2
import numpy as np

from primacut_models.ops.optical_flow import (
    build_flow_input,
    build_pixel_grid,
    compute_optical_flow,
    compute_residual_flow,
    warp_image,
)
from primacut_models.ops.resize import resize_image
from training.randomness import Random


def synthesize_motion(
    image: np.ndarray, mask: np.ndarray, rng: Random, *, is_moving: bool
) -> np.ndarray:
    """Return the residual flow of RGB `image`, in which the uint8 `mask` moves if `is_moving`."""
    gray = build_flow_input(image)
    if not is_moving and rng.bernoulli(0.3):
        return compute_residual_flow(np.zeros((*gray.shape, 2), np.float32))
    inside = resize_image(mask, *gray.shape)
    speed = rng.log_uniform(0.4, 9)
    camera = build_pixel_grid(gray.shape) + rng.normal(0, rng.log_uniform(0.1, 4), 2).astype("f")
    background = camera + _sample_background_flow(gray.shape, speed, rng)
    if is_moving:
        inpainted = np.where(inside > 127, np.roll(gray, gray.shape[1] // 2, 1), gray)
        body = camera + _sample_object_flow(gray.shape, speed, rng)
        other = np.where(
            warp_image(inside, body) > 127,
            warp_image(gray, body),
            warp_image(inpainted, background),
        )
    else:
        other = warp_image(gray, background)
    noise = rng.integers(0, rng.integers(1, 8), gray.shape, dtype=np.uint8)
    return compute_residual_flow(compute_optical_flow(gray, cv2.add(other, noise)))


def _sample_background_flow(shape: tuple[int, ...], speed: float, rng: Random) -> np.ndarray:
    """Parallax, and sometimes patches of water, leaves or traffic."""
    field = rng.smooth_noise(shape, 3, 2) * speed * rng.log_uniform(0.01, 0.5)
    if rng.bernoulli(0.35):
        patches = rng.smooth_noise(shape, int(rng.integers(3, 9))) > rng.uniform(0.3, 1.6)
        ripple = rng.smooth_noise(shape, int(rng.integers(3, 20)), 2)
        field += patches[..., None] * ripple * speed * rng.log_uniform(0.2, 1.2)
    return field


def _sample_object_flow(shape: tuple[int, ...], speed: float, rng: Random) -> np.ndarray:
    """Translation of the whole object, or limbs that move while the rest is static."""
    limbs = rng.smooth_noise(shape, int(rng.integers(4, 12)), 2) * speed
    if rng.bernoulli(0.35):
        return limbs * (rng.smooth_noise(shape, 6) > 0)[..., None]
    return limbs * rng.uniform(0, 0.6) + rng.normal(0, speed, 2).astype("f")
