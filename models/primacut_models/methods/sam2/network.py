"""SAM 2.1's programs as calls on host arrays. Only an image's features stay on the device.

`S` is the input size in pixels, a multiple of 32.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from primacut_models.inference.backend import SAM2_PROGRAMS, InferenceBackend
from primacut_models.methods.backends import load_backend
from primacut_models.methods.base import InferenceContext
from primacut_models.ops.arrays import Array
from primacut_models.ops.confidence import compute_sigmoid
from primacut_models.ops.network_inputs import build_window_indices
from primacut_models.ops.resize import resize_image

# The first mask answers an unambiguous prompt if moving its threshold this far hardly changes it.
STABILITY_LOGIT = 0.05
MIN_STABILITY = 0.98
ABSENT_OBJECT_POINTER = np.zeros(256, np.float32)


class PointType(IntEnum):
    PADDING = -1
    NEGATIVE = 0
    POSITIVE = 1
    BOX_TOP_LEFT = 2
    BOX_BOTTOM_RIGHT = 3


PADDING_POINT = np.array([[0, 0, PointType.PADDING]], np.float32)


class ImageFeatures(NamedTuple):
    stride_4: Array
    """(1, 32, S/4, S/4)."""
    stride_8: Array
    """(1, 64, S/8, S/8)."""
    stride_16: Array
    """(1, 256, S/16, S/16)."""
    unconditioned: Array
    """`stride_16`, as the mask decoder takes it with no memory and no mask."""


class DecoderOutput(NamedTuple):
    """`K` candidate masks."""

    logits: np.ndarray
    """(K, S/4, S/4)."""
    predicted_ious: np.ndarray
    object_pointers: np.ndarray
    """(K, 256)."""
    presence: float
    """The probability that the object is visible."""

    def select_masks(self, indices: slice | list[int]) -> DecoderOutput:
        logits, ious, pointers, presence = self
        return DecoderOutput(logits[indices], ious[indices], pointers[indices], presence)

    def select_best_mask(self) -> DecoderOutput:
        """Keep the best of the three masks for an ambiguous prompt, which follow the first."""
        return self.select_masks([1 + int(self.predicted_ious[1:].argmax())])


class Sam2Network(NamedTuple):
    backend: InferenceBackend

    def encode_image(self, image: np.ndarray, input_size: int) -> ImageFeatures:
        """Run the backbone on `image`, (height, width, 3) uint8 RGB, stretched to a square."""
        images = resize_image(image, input_size, input_size)[None]
        indices = build_window_indices(input_size // 16)
        return ImageFeatures(*self.backend.run("sam2_image_encoder", images, *indices))

    def decode_points(self, features: ImageFeatures, points: np.ndarray) -> DecoderOutput:
        """Segment one object, with no memory. `K` is 3 for a single point, and otherwise 1.

        `points` is (count, 3) float32: x and y as fractions of the image, and a `PointType`.
        """
        output = self._decode(features, features.unconditioned, points)
        if len(points) == 1:
            return output.select_masks(slice(1, None))
        if measure_stability(output.logits[0], STABILITY_LOGIT) >= MIN_STABILITY:
            return output.select_masks([0])
        return output.select_best_mask()

    def decode_from_memory(
        self,
        features: ImageFeatures,
        memories: Sequence[tuple[int, np.ndarray]],
        object_pointers: Sequence[tuple[int, np.ndarray]],
    ) -> DecoderOutput:
        """Segment the object that `memories` describe; `K` is 1.

        Each entry pairs a distance in frames with a (64, S/16, S/16) memory or a (256,) pointer.
        A memory's distance is 1 to 6, or 0 for a prompted frame.
        """
        inputs = []
        for entries in (memories, object_pointers):
            distances, arrays = zip(*entries, strict=True)
            inputs += [np.array(arrays, np.float32), np.array(distances, np.int64)]
        (embedding,) = self.backend.run("sam2_memory_attention", features.stride_16, *inputs)
        return self._decode(features, embedding, PADDING_POINT).select_best_mask()

    def encode_prediction(self, features: ImageFeatures, output: DecoderOutput) -> np.ndarray:
        """Return the memory of the one mask in `output`."""
        size = 4 * output.logits.shape[1]
        probabilities = compute_sigmoid(resize_image(output.logits[0], size, size)) * (
            output.presence > 0.5
        )
        return self._encode_memory(features, probabilities)[0]

    def encode_mask(
        self, features: ImageFeatures, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the memory and object pointer for a known (height, width) bool `mask`."""
        size = 4 * features.stride_4.shape[-1]
        resized = resize_image(mask.view(np.uint8) * np.uint8(255), size, size) > 127
        memory, embedding = self._encode_memory(features, resized.astype(np.float32))
        if not resized.any():
            return memory, ABSENT_OBJECT_POINTER
        output = self._decode(features, embedding, PADDING_POINT).select_best_mask()
        return memory, output.object_pointers[0]

    def _encode_memory(self, features: ImageFeatures, mask: np.ndarray) -> tuple[np.ndarray, Array]:
        inputs = features.stride_16, mask[None, None]
        memories, embedding = self.backend.run("sam2_memory_encoder", *inputs)
        return self.backend.to_host(memories)[0], embedding

    def _decode(
        self, features: ImageFeatures, embedding: Array, points: np.ndarray
    ) -> DecoderOutput:
        inputs = features.stride_4, features.stride_8, embedding, np.r_[points, PADDING_POINT]
        outputs = self.backend.run("sam2_mask_decoder", *inputs)
        logits, ious, pointers, presence = map(self.backend.to_host, outputs)
        return DecoderOutput(logits, ious, pointers, presence.item())


@cache
def load_network(context: InferenceContext) -> Sam2Network:
    """Return the context's one SAM 2.1 tiny; it is safe to share."""
    return Sam2Network(load_backend(context, SAM2_PROGRAMS, is_sequential=True))


def measure_stability(logits: np.ndarray, margin: float) -> float:
    """Return the ratio of a mask's areas at thresholds of `margin` and `-margin`."""
    return int(np.count_nonzero(logits > margin)) / max(int(np.count_nonzero(logits > -margin)), 1)
