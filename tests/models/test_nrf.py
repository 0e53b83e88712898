"""Equations 6 to 12, on inputs that are small enough to calculate."""

from math import exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from primacut_models.ops.nrf import (
    apply_closing,
    compute_importance,
    compute_reversible_flow,
    compute_reversible_ranks,
    compute_squared_distances,
    compute_threshold,
    find_neighbors,
    propagate_scores,
)
from primacut_models.ops.superpixels import Superpixels

# Superpixels at 0, 1 and 10 on a line, and in the other frame at 0.2 and 3.
DISTANCES = np.abs(np.subtract.outer([0, 1, 10], [0.2, 3]))


def test_equation_6_takes_the_larger_rank():
    ranks = compute_reversible_ranks(neighbors := find_neighbors(DISTANCES.copy()))
    assert neighbors.columns.tolist() == [[0, 1], [0, 1], [1, 0]]
    assert ranks.tolist() == [[1, 2], [2, 2], [3, 3]]


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 6), st.integers(0, 99))
def test_ranks_match_a_full_sort(rows, columns, k0, seed):
    distances = np.random.default_rng(seed).random((rows, columns))
    larger = np.maximum(distances.argsort(0).argsort(0), distances.argsort(1).argsort(1)) + 1
    neighbors = find_neighbors(distances.copy(), k0)
    nearest, ranks = neighbors.columns, compute_reversible_ranks(neighbors, k0)
    assert np.array_equal(nearest, distances.argsort(1)[:, :k0])
    assert np.array_equal(neighbors.distances, np.sort(distances)[:, :k0])
    assert np.array_equal(ranks, np.take_along_axis(larger, nearest, 1).clip(max=k0 + 1))


def test_equation_7_weighs_by_rank_and_normalizes_rows():
    near, far = exp(-2 * 1 / 2), exp(-2 * 2 / 2)
    expected = [[near / (near + far), far / (near + far)], [0.5, 0.5], [0, 0]]
    neighbors = find_neighbors(DISTANCES.copy(), k0=2)
    assert_allclose(compute_reversible_flow(neighbors, k0=2) @ np.eye(2), expected, rtol=1e-6)
    limited = compute_reversible_flow(neighbors, k0=2, max_distance=1) @ np.eye(2)
    assert limited[1].tolist() == [0.5, 0]


def test_equation_8_averages_over_superpixels():
    lab = np.zeros((8, 16, 3), np.uint8)
    lab[:, 8:] = 200
    superpixels = Superpixels(lab, 8)
    values = np.tile(np.arange(16, dtype=np.float32), (8, 1))
    assert_allclose(
        superpixels.to_pixels(superpixels.pool_mean(values)[:, 0])[0], [3.5] * 8 + [11.5] * 8
    )


def test_equations_9_to_11_mix_in_each_reference():
    scores, other = np.array([[1.0], [0.2]]), np.array([[0.0], [0.8]])
    first, second = np.array([[0.5, 0.5], [0, 1]]), np.array([[1.0, 0], [0, 0]])
    # The second superpixel has no reversible neighbor in the second frame.
    expected = [[(1 + 0.5 * (0.4 + 0)) / (1 + 0.5 * 2)], [(0.2 + 0.5 * 0.8) / (1 + 0.5 * 1)]]
    assert_allclose(propagate_scores(scores, [(first, other), (second, other)]), expected)


def test_equation_12_multiplies_the_two_outputs():
    assert_allclose(compute_importance(np.array([[0.8, 0.25], [0.9, 1.0]])), [0.6, 0])


def test_threshold_is_a_fifth_of_the_peak_unless_the_peak_is_noise():
    assert compute_threshold(np.array([0.1, 0.9])) == pytest.approx(0.18)
    assert compute_threshold(np.array([0.01, 0.05])) > 0.05


def test_closing_fills_a_one_pixel_hole():
    values = np.ones((7, 7), np.float32)
    values[3, 3] = 0
    assert apply_closing(values).all()


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 999))
def test_scores_stay_in_range(count, other_count, seed):
    rng = np.random.default_rng(seed)
    arrays = [
        rng.random(shape) for shape in ((count, 4), (other_count, 4), (count, 2), (other_count, 2))
    ]

    def refine_scores(features, other_features, scores, other_scores):
        distances = compute_squared_distances(features, other_features)
        flow = compute_reversible_flow(find_neighbors(distances, 3), 3)
        return np.asarray(propagate_scores(scores, [(flow, other_scores)]))

    refined = refine_scores(*arrays)
    assert 0 <= refined.min() <= refined.max() <= 1 + 1e-6


@pytest.mark.parametrize("shape", [(7, 200), (200, 7), (1, 1), (2, 50)])
def test_slic_accepts_thin_images(shape):
    lab = np.random.default_rng(0).integers(0, 255, (*shape, 3), np.uint8)
    assert Superpixels(lab, 16).areas.sum() == shape[0] * shape[1]
