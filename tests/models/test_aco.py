from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import osqp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from primacut_models.methods.aco import graph
from primacut_models.methods.aco.coarse_masks import (
    AcoAnalysis,
    CoarseMask,
    match_labels_across_chunks,
)
from primacut_models.methods.aco.config import PRESETS, AcoConfig
from primacut_models.methods.aco.frame_graph import MotionFrame, extract_superpixels, trace_pixels
from primacut_models.methods.aco.optimization import (
    Energy,
    RandomWalk,
    minimize_alternately,
    solve_subproblem,
)
from primacut_models.methods.aco.passes import LabeledFrame, keep_primary_components
from primacut_models.methods.aco.ranking import rank_nodes
from primacut_models.ops.boxes import FULL_FRAME
from primacut_models.ops.parallel import slide_window
from tests.support.discs import render_discs
from tests.support.scenes import compute_ious, segment_images

SIDE = 7
GAMMA, DELTA, SIGMA_SQUARED = 0.4, 0.02, 0.01
seeds = st.integers(0, 2**32)


def build_problem(seed, object_count=1):
    """A grid of nodes with random colors, and random distributions on it."""
    rng = np.random.default_rng(seed)
    one_ring = graph.build_one_ring(np.arange(SIDE**2).reshape(SIDE, SIDE))
    four_ring = graph.build_k_ring(one_ring, 4)
    weights = graph.compute_affinities(four_ring, rng.uniform(0, 0.2, four_ring.nnz), SIGMA_SQUARED)
    weights = sparse.csr_array(weights + weights.T) / 2
    neighbor_weights = sparse.csr_array(weights * one_ring)
    walks = [RandomWalk(graph.build_transition_matrix(weights, 1))]
    walks += [RandomWalk(graph.build_transition_matrix(neighbor_weights, 2))] * object_count
    targets, start = rng.dirichlet(np.full(SIDE**2, 0.3), (2, object_count + 1))
    return Energy(walks, targets, neighbor_weights, GAMMA, DELTA), start


def test_k_ring_connects_nodes_up_to_k_edges_apart():
    one_ring = graph.build_one_ring(np.array([[0, 1, 2, 3, 4]] * 2))
    distances = np.abs(np.subtract.outer(range(5), range(5)))
    assert np.array_equal(one_ring.toarray(), distances == 1)
    assert np.array_equal(
        graph.build_k_ring(one_ring, 3).toarray(), (distances > 0) & (distances <= 3)
    )


def test_affinities_and_transitions_match_equations_1_and_3():
    one_ring = graph.build_one_ring(np.array([[0, 1, 2]]))
    weights = graph.compute_affinities(
        one_ring,
        graph.compute_edge_distances(one_ring, np.array([[0.0], [1], [11]]), 1),
        SIGMA_SQUARED,
    )
    assert weights[0, 1] == pytest.approx(np.exp(-(0.1**2) / 0.01))
    assert weights[1, 2] == pytest.approx(0, abs=1e-8)
    expected = np.array([2, 1 / np.e, 0]) / (2 + 1 / np.e)
    assert graph.build_transition_matrix(weights, 2).toarray()[:, 0] == pytest.approx(expected)


def test_ranking_matches_equation_2():
    normalized = sparse.csr_array([[0, 0.5], [0.5, 0]])
    assert rank_nodes(normalized, np.array([1.0, 0]), 0.8) == pytest.approx([1 / 1.4, 0.4 / 1.4])


def test_energy_matches_equation_13():
    energy, p = build_problem(0)
    eye, coupling = np.eye(SIDE**2), DELTA / 2 * energy.neighbor_weights.toarray()
    first, second = (
        (walk.transitions - eye).T @ (walk.transitions - eye) + GAMMA * eye for walk in energy.walks
    )
    b, x, s = np.block([[first, coupling], [coupling, second]]), p.ravel(), energy.targets.ravel()
    assert energy(p) == pytest.approx(x @ b @ x - 2 * GAMMA * s @ x + GAMMA * s @ s)


@given(seeds, st.integers(1, 3))
def test_energy_never_increases(seed, object_count):
    energy, start = build_problem(seed, object_count)
    iterates = list(minimize_alternately(energy, start))
    energies = [energy(p) for p in (start, *iterates)]
    assert energies[1] < energies[0]
    assert all(after <= before * (1 + 1e-9) for before, after in pairwise(energies))
    assert iterates[-1].min() >= 0
    assert iterates[-1].sum(1) == pytest.approx(1)


@settings(max_examples=20)
@given(seeds, st.sampled_from([0, 1]))
def test_subproblem_solution_matches_osqp(seed, row):
    energy, p = build_problem(seed)
    count, walk, linear = SIDE**2, energy.walks[row], energy.compute_linear_term(p, row)
    eye = sparse.eye_array(count)
    residual_operator = walk.transitions - eye
    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(2 * (residual_operator.T @ residual_operator + GAMMA * eye)),
        -linear,
        sparse.csc_matrix(sparse.vstack([eye, np.ones((1, count))])),
        np.r_[np.zeros(count), 1],
        np.ones(count + 1),
        eps_abs=1e-9,
        eps_rel=1e-9,
        verbose=False,
    )
    expected = solver.solve(raise_error=True).x
    assert solve_subproblem(energy, p, row) == pytest.approx(expected, abs=0.002 * expected.max())


def test_trajectories_follow_the_flow_at_each_new_position():
    frame = extract_superpixels(0, np.zeros((64, 64, 3), np.uint8), AcoConfig())
    flow = np.zeros((64, 64, 2), np.float32)
    flow[:, :12, 0], flow[:, 12:, 1] = 2, 1
    frames = [MotionFrame(frame, {1: flow})] * 5
    trajectory = trace_pixels(next(slide_window(frames, 3)), 1)
    assert [positions[0, 8].tolist() for positions in trajectory] == [[10, 0], [12, 0], [12, 1]]


def test_superpixels_are_connected_and_their_colors_are_cielab():
    image = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    image[:, :40] = 255
    frame = extract_superpixels(0, image, AcoConfig(superpixel_count=100))
    labels = frame.superpixels.labels
    assert frame.colors[labels[0, 0]] == pytest.approx([100, 0, 0], abs=0.1)
    for label in np.unique(labels):
        assert cv2.connectedComponents((labels == label).view(np.uint8))[0] == 2


def test_small_distinct_component_outranks_a_large_faint_one():
    edges = graph.build_one_ring(np.arange(12)[None])
    foreground = np.array([0.3, 0, *[0.07] * 10])
    distributions = np.array([np.full(12, 1 / 12), foreground])
    frame_graph = SimpleNamespace(neighbor_weights=edges)
    frame = LabeledFrame(frame_graph, distributions, distributions, (foreground > 0).astype(int))
    assert keep_primary_components(frame).labels.tolist() == [1, *[0] * 11]


def test_segments_a_moving_object(tmp_path, scenes, monkeypatch):
    config = replace(AcoConfig(), backward_pass_frame_count=4)
    monkeypatch.setitem(PRESETS, "standard", config)
    images, expected_masks = scenes.read_clip("bus", 6)
    assert compute_ious(expected_masks, segment_images(tmp_path, images, method="aco")).min() > 0.75


@pytest.mark.parametrize(("shot_start_pts", "expected"), [([], [1, 2]), ([1], [2, 1])])
def test_labels_continue_across_chunks_but_not_across_shots(shot_start_pts, expected):
    def build_analysis(pts, labels, shot_start_pts):
        png = cv2.imencode(".png", np.array([labels], np.uint8))[1].tobytes()
        mask = CoarseMask(active_box=FULL_FRAME, png=png, confidence=1, label_mapping=[0, 1, 2])
        return AcoAnalysis(
            frame_pts=[pts],
            frame_times_seconds=[pts],
            shot_start_pts=shot_start_pts,
            uniform_pts=[],
            masks={pts: mask},
        )

    analyses = [build_analysis(0, [1, 2], []), build_analysis(1, [2, 1], shot_start_pts)]
    _, plan = match_labels_across_chunks(analyses)
    assert plan.masks[1].decode_labels().tolist() == [expected]


def test_two_moving_objects_get_one_label_each(tmp_path):
    frames = [render_discs((80 + 4 * i, 70, 28), (240, 130 - 4 * i, 22)) for i in range(5)]
    images, expected_labels = zip(*frames, strict=True)
    labels = segment_images(tmp_path, images, method="aco", quality="fast", objects=2)
    first_label = labels[0][70, 80]
    for disc_label, label in ((1, first_label), (2, 3 - first_label)):
        expected_masks = [each == disc_label for each in expected_labels]
        assert compute_ious(expected_masks, [each == label for each in labels]).min() > 0.7
