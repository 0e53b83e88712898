"""NRF at the scale of a shot: frames far apart vote on which superpixels are the object.

A part that the network drops in one frame, or a neighbor that it adds, is outvoted by the frames
in which that superpixel has a reversible neighbor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.inference.backend import InferenceBackend
from primacut_models.ops import nrf
from primacut_models.ops.optical_flow import build_pixel_grid
from primacut_models.ops.resize import resize_image
from primacut_models.ops.superpixels import Superpixels

# Features are stored as int8.
FEATURE_SCALE = 254
# Farther from every superpixel than any two are from each other.
PADDING_FEATURE = 100


@dataclass(frozen=True)
class ConsensusConfig:
    superpixel_size: int = 4
    """In the pixels of an image with four along each side of a patch."""
    color_weight: float = 1.5
    """Weighs Lab, scaled to [0, 1], against keys of unit length."""
    neighbor_count: int = 3
    """The paper's k0."""
    max_squared_distance: float = 0.7
    """Without this limit, an object that a reference does not show would match its background."""
    reference_weight: float = 0.5
    """The paper's lambda_c."""
    shot_reference_count: int = 8
    """References that are spread over the whole shot."""
    local_reference_offsets: tuple[int, ...] = (-2, -1, 1, 2)
    """Further references, counted in sampled frames."""


class SuperpixelMap(NamedTuple):
    probability: np.ndarray
    """(height, width) uint8, where 255 is 1."""
    indices: np.ndarray
    """(height / 2, width / 2) uint16: each pixel's superpixel."""
    keys: np.ndarray
    """(superpixel_count, channels) int8, scaled by FEATURE_SCALE."""
    colors: np.ndarray
    """(superpixel_count, 3) float32."""
    scores: np.ndarray
    """(superpixel_count, 1) float32: the mean probability."""

    def build_features(self) -> np.ndarray:
        return np.hstack([self.keys * np.float32(1 / FEATURE_SCALE), self.colors])

    def to_pixels(self, values: np.ndarray) -> np.ndarray:
        """Turn (superpixel_count, 1) into a map at the resolution of `probability`."""
        return cv2.resize(np.float32(values[self.indices, 0]), self.probability.shape[::-1])


class Consensus(NamedTuple):
    """Two (height, width) float32 maps in [0, 1]."""

    probability: np.ndarray
    support: np.ndarray
    """The fraction of the references that have the same thing, and call it the object."""


def build_superpixel_map(
    image: np.ndarray, probability: np.ndarray, keys: np.ndarray, config: ConsensusConfig
) -> SuperpixelMap:
    """Pool a frame's uint8 `probability` and (grid height, grid width, channels) `keys`."""
    shape = probability.shape[0] // 2, probability.shape[1] // 2
    lab = cv2.cvtColor(resize_image(image, *shape), cv2.COLOR_RGB2Lab)
    superpixels = Superpixels(lab, config.superpixel_size)
    positions = (build_pixel_grid(shape) + 0.5) / np.float32(shape[::-1])
    planes = np.dstack([lab, resize_image(probability, *shape)]) / np.float32(255)
    means = superpixels.pool_mean(np.dstack([positions, planes]))
    centers, colors, scores = np.hsplit(means, (2, 5))
    x, y = (centers * keys.shape[1::-1]).astype(int).T
    return SuperpixelMap(
        probability,
        superpixels.labels.astype(np.uint16),
        (keys[y, x] * FEATURE_SCALE).round().clip(-127, 127).astype(np.int8),
        config.color_weight * colors,
        scores.copy(),
    )


def compute_consensus(
    current: SuperpixelMap,
    references: Sequence[SuperpixelMap],
    config: ConsensusConfig,
    backend: InferenceBackend,
) -> Consensus:
    flows, support = [], np.zeros_like(current.scores)
    all_neighbors = _find_neighbors(current, references, config.neighbor_count, backend)
    for reference, neighbors in zip(references, all_neighbors, strict=True):
        flow = nrf.compute_reversible_flow(
            neighbors, config.neighbor_count, config.max_squared_distance
        )
        flows.append((flow, reference.scores))
        support += flow @ reference.scores / len(references)
    change = nrf.propagate_scores(current.scores, flows, config.reference_weight) - current.scores
    # Adding the change, rather than replacing the scores, keeps the detail inside superpixels.
    probability = current.probability * np.float32(1 / 255) + current.to_pixels(change)
    return Consensus(probability.clip(0, 1), current.to_pixels(support))


def _find_neighbors(
    current: SuperpixelMap,
    references: Sequence[SuperpixelMap],
    count: int,
    backend: InferenceBackend,
) -> Iterator[nrf.Neighbors]:
    """Yield the neighbors in each reference. The search is most of NRF's cost: a device runs it."""
    features = backend.to_device(current.build_features())
    for batch in batched(references, backend.batch_size, strict=False):
        sizes = [len(each.keys) for each in batch]
        stacked = np.full((len(batch), max(sizes), features.shape[1]), PADDING_FEATURE, np.float32)
        for padded, reference, size in zip(stacked, batch, sizes, strict=True):
            padded[:size] = reference.build_features()
        distances = nrf.compute_squared_distances(features, backend.to_device(stacked))
        found = map(backend.to_host, nrf.find_neighbors(distances, count, backend.xp))
        for size, columns, least_distances, rows in zip(sizes, *found, strict=True):
            yield nrf.Neighbors(columns[:, :size], least_distances[:, :size], rows[:size])
