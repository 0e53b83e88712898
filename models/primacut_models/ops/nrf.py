"""Neighborhood reversible flow (NRF): section 4 of the CSNet paper, equations 6 to 12.

N and M are the superpixel counts of a frame and of a reference frame.
"""

import math
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

import cv2
import numpy as np

from primacut_models.ops.arrays import Array
from primacut_models.ops.confidence import compute_sigmoid

# The paper's values.
K0 = 15
LAMBDA_C = 0.5
THRESHOLD_RATIO = 0.2


class ReversibleFlow(NamedTuple):
    """The sparse (N, M) matrix F, as each row's `weights` at its `columns`; both are (N, k0)."""

    columns: np.ndarray
    weights: np.ndarray

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("nk,nkc->nc", self.weights, values[self.columns])


class Neighbors(NamedTuple):
    """The k0 nearest superpixels in both directions, nearest first; fewer if a frame has fewer."""

    columns: Array
    """(..., N, k0) indices in the reference frame."""
    distances: Array
    """(..., N, k0), to `columns`."""
    rows: Array
    """(..., M, k0) indices in the frame."""


def compute_squared_distances(features: Array, reference_features: Array) -> Array:
    """Return (..., N, M) squared Euclidean distances of (N, channels) to (..., M, channels)."""
    distances = (-2 * features) @ reference_features.mT
    distances += (features * features).sum(-1)[:, None]
    distances += (reference_features * reference_features).sum(-1)[..., None, :]
    return distances


def find_neighbors(distances: Array, k0: int = K0, xp: ModuleType = np) -> Neighbors:
    """Search (..., N, M) `distances`, an array of `xp`, which this overwrites."""
    transposed = xp.empty(distances.mT.shape, dtype=distances.dtype, device=distances.device)
    transposed[...] = distances.mT
    rows, _ = _remove_nearest(transposed, k0, xp)
    return Neighbors(*_remove_nearest(distances, k0, xp), rows)


def compute_reversible_ranks(neighbors: Neighbors, k0: int = K0) -> np.ndarray:
    """Equation 6: the least k at which each of a pair is among the other's k nearest neighbors.

    Returns:
        The ranks of `neighbors.columns`. A rank above `k0` is returned as `k0 + 1`.
    """
    columns, _, rows = neighbors
    is_returned = rows[columns] == np.arange(len(columns))[:, None, None]
    backward_ranks = np.where(is_returned.any(2), is_returned.argmax(2), k0)
    return np.maximum(backward_ranks, np.arange(columns.shape[1])) + 1


def compute_reversible_flow(
    neighbors: Neighbors, k0: int = K0, max_distance: float = math.inf
) -> ReversibleFlow:
    """Equation 7: the (N, M) matrix F. A row sums to 1, or to 0 with no reversible neighbor.

    Pairs that are `max_distance` or more apart are then removed.
    """
    ranks = compute_reversible_ranks(neighbors, k0)
    weights = np.exp(ranks * (-2 / k0), dtype=np.float32) * (ranks <= k0)
    weights /= weights.sum(1, keepdims=True).clip(min=1e-9)
    weights *= neighbors.distances < max_distance
    return ReversibleFlow(neighbors.columns, weights)


def propagate_scores(
    scores: np.ndarray,
    references: Iterable[tuple[ReversibleFlow, np.ndarray]],
    lambda_c: float = LAMBDA_C,
) -> np.ndarray:
    """Equations 9 to 11: average a frame's scores with those that flow from reference frames.

    A reference in which a superpixel has no reversible neighbor is left out of its average.

    Args:
        scores: (N, channels).
        references: For each reference frame, F as (N, M) and its scores as (M, channels).
        lambda_c: The weight of each reference.
    """
    weighted_sum, total_weight = scores, np.ones_like(scores)
    for flow, reference_scores in references:
        weighted_sum = weighted_sum + lambda_c * (flow @ reference_scores)
        total_weight = total_weight + lambda_c * (flow @ np.ones_like(reference_scores))
    return weighted_sum / total_weight


def convert_logits_to_scores(logits: np.ndarray) -> np.ndarray:
    """Convert (2, height, width) logits to (height, width, 2) foregroundness and backgroundness."""
    return cv2.merge(list(compute_sigmoid(logits)))


def compute_importance(scores: np.ndarray) -> np.ndarray:
    """Equation 12's product: (..., 2) foregroundness and backgroundness to (...)."""
    return scores[..., 0] * (1 - scores[..., 1])


def compute_threshold(
    importance: np.ndarray, ratio: float = THRESHOLD_RATIO, *, min_peak: float = 0.2
) -> float:
    """Section 4.2: `ratio` times the maximum importance.

    A maximum below `min_peak` is noise; the threshold is then 1, which selects nothing.
    """
    peak = float(importance.max())
    return ratio * peak if peak >= min_peak else 1.0


def apply_closing(importance: np.ndarray) -> np.ndarray:
    """Section 4.2's closing, on (height, width) float32. It commutes with thresholding."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
    return cv2.morphologyEx(importance, cv2.MORPH_CLOSE, kernel)


def _remove_nearest(distances: Array, count: int, xp: ModuleType) -> tuple[Array, Array]:
    """Overwrite each row's least entries; return their columns and values. A sort is slower."""
    *row_shape, column_count = distances.shape
    matrix = distances.reshape(-1, column_count)
    rows, columns, values = xp.arange(len(matrix), device=matrix.device), [], []
    for _ in range(min(count, column_count)):
        columns.append(matrix.argmin(1))
        values.append(matrix[rows, columns[-1]])
        matrix[rows, columns[-1]] = math.inf
    return xp.stack(columns, 1).reshape(*row_shape, -1), xp.stack(values, 1).reshape(*row_shape, -1)
