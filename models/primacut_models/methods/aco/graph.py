"""Section 3.1: k-ring graphs over superpixels, and their affinities."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

# Keeps a node connected if it is dissimilar to all of its neighbors.
MIN_AFFINITY = 1e-9


def build_cooccurrence_matrix(
    labels: np.ndarray, other_labels: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """True at (i, j) if some pixel has i in `labels` and j in `other_labels`."""
    pairs = np.zeros(shape, bool)
    pairs[labels, other_labels] = True
    return csr_array(pairs)


def build_one_ring(labels: np.ndarray) -> csr_array:
    """Connect the superpixels that share a boundary in (height, width) `labels`."""
    shape = (int(labels.max()) + 1,) * 2
    vertical = build_cooccurrence_matrix(labels[1:], labels[:-1], shape)
    edges = vertical + build_cooccurrence_matrix(labels[:, 1:], labels[:, :-1], shape)
    return _remove_self_loops(edges + edges.T)


def build_k_ring(one_ring: csr_array, k: int) -> csr_array:
    reachable = step = one_ring + eye_array(one_ring.shape[0], dtype=bool)
    for _ in range(k - 1):
        reachable = reachable @ step
    return _remove_self_loops(reachable)


def compute_edge_distances(edges: csr_array, features: np.ndarray, min_range: float) -> np.ndarray:
    """Return each edge's feature distance, divided by the largest one or by `min_range`."""
    rows = np.repeat(np.arange(len(features)), np.diff(edges.indptr))
    distances = np.linalg.norm(features[rows] - features[edges.indices], axis=1)
    return distances / distances.max(initial=min_range)


def compute_affinities(edges: csr_array, distances: np.ndarray, sigma_squared: float) -> csr_array:
    """Equation 1."""
    weights = np.exp(-(distances.astype(float) ** 2) / sigma_squared) + MIN_AFFINITY
    return csr_array((weights, edges.indices, edges.indptr), edges.shape)


def build_transition_matrix(weights: csr_array, self_weight: float) -> csr_array:
    """Equation 3: each column sums to 1."""
    with_loops = weights + self_weight * eye_array(weights.shape[0])
    return csr_array(with_loops @ diags_array(1 / with_loops.sum(0)))


def _remove_self_loops(edges: csr_array) -> csr_array:
    return csr_array(edges > eye_array(edges.shape[0], dtype=bool))
