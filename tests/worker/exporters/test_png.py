import io

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from primacut_worker.png import encode_image, encode_mask

SIDES = st.integers(1, 40)
SEEDS = st.integers(0, 999)


def open_png(png):
    Image.open(io.BytesIO(png)).verify()  # Checks the checksum of each chunk.
    return Image.open(io.BytesIO(png))


@given(SIDES, SIDES, SEEDS)
def test_grayscale_mask_has_values_0_and_255(height, width, seed):
    labels = np.random.default_rng(seed).integers(0, 2, (height, width), np.uint8)
    image = open_png(encode_mask(labels, palette=False))
    assert image.mode == "L"
    assert np.array_equal(image, labels * 255)


@given(SIDES, SIDES, SEEDS)
def test_palette_mask_has_labels_as_indices(height, width, seed):
    labels = np.random.default_rng(seed).integers(0, 33, (width, height), np.uint8).T
    image = open_png(encode_mask(labels, palette=True))
    assert image.mode == "P"
    assert image.getpalette()[:12] == [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
    assert np.array_equal(image, labels)


@given(SIDES, SIDES, st.sampled_from([3, 4]), SEEDS)
def test_image_round_trips_in_pillow_and_opencv(height, width, channel_count, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channel_count), np.uint8)
    png = encode_image(pixels)
    assert np.array_equal(open_png(png), pixels)
    bgr = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(bgr[..., 2::-1], pixels[..., :3])
