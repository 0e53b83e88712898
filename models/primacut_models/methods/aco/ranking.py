"""Section 3.2: initial distributions, by manifold ranking from the image's boundary."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import cg

from primacut_models.methods.aco.config import AcoConfig


def compute_initial_distributions(
    weights: csr_array, is_boundary: np.ndarray, positions: np.ndarray, config: AcoConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return r_f and r_b, each of shape (node_count,).

    `positions` is (node_count, 2), from -1 to 1 across the image.
    """
    scale = diags_array(weights.sum(1) ** -0.5)
    normalized = csr_array(scale @ weights @ scale)
    query = is_boundary / normalized.max(1).toarray().ravel().clip(min=1 / len(is_boundary))
    background = rank_nodes(normalized, query, config.background_alpha)
    center_prior = np.exp(-config.center_prior_weight * np.square(positions).sum(1))
    query = center_prior * np.exp(-config.query_sharpness * len(background) * background)
    return rank_nodes(normalized, query, config.foreground_alpha), background


def rank_nodes(normalized_weights: csr_array, query: np.ndarray, alpha: float) -> np.ndarray:
    """Equation 2, scaled to a sum of 1."""
    ranks, _ = cg(eye_array(len(query)) - alpha * normalized_weights, query, rtol=1e-5)
    return normalize_distribution(ranks.clip(min=0))


def normalize_distribution(values: np.ndarray) -> np.ndarray:
    """Scale to a sum of 1. All zeros become the uniform distribution."""
    total = values.sum()
    return values / total if total > 0 else np.full(len(values), 1 / len(values))
