"""Section 3.3: the hybrid energy, and Algorithm 1, which minimizes it one distribution at a time.

Distributions are the rows of one (1 + object_count, node_count) array, the background first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

MAX_ALTERNATION_COUNT = 10
MIN_RELATIVE_DECREASE = 1e-3
MAX_ITERATION_COUNT = 300
TOLERANCE = 1e-3


class RandomWalk:
    """A transition matrix A, as the Markov energy uses it."""

    def __init__(self, transitions: csr_array) -> None:
        self.transitions = transitions
        self._transposed = transitions.T
        # The product of the largest row and column sums of |A - I| bounds its squared norm.
        outflow = 1 - transitions.diagonal()
        self.curvature = float(2 * outflow.max() * (transitions.sum(1) - 1 + 2 * outflow).max())

    def compute_energy(self, p: np.ndarray) -> float:
        """Equation 5."""
        return float(np.square(self.transitions @ p - p).sum())

    def compute_half_gradient(self, p: np.ndarray) -> np.ndarray:
        """(A - I)ᵀ(A - I) p."""
        residual = self.transitions @ p - p
        return self._transposed @ residual - residual


@dataclass(frozen=True)
class Energy:
    walks: Sequence[RandomWalk]
    targets: np.ndarray
    """The spatiotemporal distributions of equation 7."""
    neighbor_weights: csr_array
    """W of equation 9."""
    gamma: float
    delta: float

    def __call__(self, p: np.ndarray) -> float:
        """Equation 10."""
        markov = sum(walk.compute_energy(row) for walk, row in zip(self.walks, p, strict=True))
        spatiotemporal = np.square(p - self.targets).sum()  # (8)
        antagonistic = np.triu(p @ (self.neighbor_weights @ p.T), 1).sum()  # (9)
        return float(markov + self.gamma * spatiotemporal + self.delta * antagonistic)

    def compute_linear_term(self, p: np.ndarray, row: int) -> np.ndarray:
        """The linear term of equation 15 or 16, with every other distribution fixed."""
        coupling = self.neighbor_weights @ (p.sum(0) - p[row])
        return 2 * self.gamma * self.targets[row] - self.delta * coupling


def minimize_alternately(energy: Energy, initial: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the distributions after each alternation, until the energy stops decreasing."""
    p, previous_energy = initial, energy(initial)
    for _ in range(MAX_ALTERNATION_COUNT):
        p = p.copy()
        for row in reversed(range(len(p))):
            p[row] = solve_subproblem(energy, p, row)
        yield p
        current_energy = energy(p)
        if previous_energy - current_energy <= MIN_RELATIVE_DECREASE * previous_energy:
            return
        previous_energy = current_energy


def solve_subproblem(energy: Energy, distributions: np.ndarray, row: int) -> np.ndarray:
    """Equation 15 or 16, by Nesterov's projected gradient for strongly convex functions."""
    walk, gamma = energy.walks[row], energy.gamma
    linear_term = energy.compute_linear_term(distributions, row)
    curvature = walk.curvature + gamma
    momentum = (curvature**0.5 - gamma**0.5) / (curvature**0.5 + gamma**0.5)
    p = lookahead = distributions[row]
    for _ in range(MAX_ITERATION_COUNT):
        gradient = walk.compute_half_gradient(lookahead) + gamma * lookahead - linear_term / 2
        previous, p = p, project_onto_simplex(lookahead - gradient / curvature)
        if np.abs(p - lookahead).max() <= TOLERANCE * p.max() * gamma / curvature:
            break
        lookahead = p + momentum * (p - previous)
    return p


def project_onto_simplex(values: np.ndarray) -> np.ndarray:
    """Return the nearest point that satisfies equation 11."""
    shifts = (np.sort(values)[::-1].cumsum() - 1) / np.arange(1, len(values) + 1)
    return np.maximum(values - shifts.max(), 0)
