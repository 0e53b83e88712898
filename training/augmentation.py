"""A camera's defects, and a network's mistakes."""

import cv2
import numpy as np

from training.randomness import Random


def sample_color_matrix(rng: Random) -> np.ndarray:
    """Return a 3x4 matrix for `cv2.transform`, which the frames of one shot share."""
    if rng.bernoulli(0.25):
        return np.eye(3, 4)
    saturation = 0 if rng.bernoulli(0.06) else rng.uniform(0.5, 1.4)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.bernoulli(0.08):
        mixing = mixing[rng.permutation(3)]
    gain = rng.uniform(0.5, 1.25) * rng.uniform(0.88, 1.12, (3, 1))
    return np.c_[mixing * gain, np.full(3, rng.uniform(-25, 35))]


def augment_image(image: np.ndarray, color_matrix: np.ndarray, rng: Random) -> np.ndarray:
    height, width = image.shape[:2]
    image = cv2.transform(image, color_matrix * rng.uniform(0.88, 1.12))
    if rng.bernoulli(0.12):
        image = cv2.blur(image, (int(rng.integers(1, 7)) * 2 + 1, rng.select((1, 3))))
    if rng.bernoulli(0.35):
        scale = 1 / rng.uniform(1, 3)
        small = cv2.resize(image, None, fx=scale, fy=scale)
        _, jpeg = cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(25, 90))))
        image = cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (width, height))
    return image


def corrupt_mask(mask: np.ndarray, others: np.ndarray, rng: Random) -> np.ndarray:
    """Drop a part of `mask`, or add a neighbor from `others`. Both are float32 in [0, 1]."""
    noise = rng.smooth_noise(mask.shape, int(rng.integers(2, 6)))
    if not mask.any():
        return mask
    if others.any() and rng.bernoulli(0.5):
        return np.maximum(mask, others)
    if rng.bernoulli(0.7):
        return mask * (noise > np.quantile(noise[mask > 0], rng.uniform(0.05, 0.45)))
    size = int(rng.integers(2, len(mask) // 5))
    return np.maximum(mask, cv2.dilate(mask, np.ones((size, size))) * (noise > 0.6))


def coarsen_mask(mask: np.ndarray, rng: Random) -> np.ndarray:
    """Blur and displace a mask's outline, as predicting it from the full frame does."""
    blurred = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 2.5))
    level = 0.5 + (0.14 * rng.smooth_noise(mask.shape, 8)).clip(-0.3, 0.3)
    return (0.5 + 4 * (blurred - level)).clip(0, 1)
