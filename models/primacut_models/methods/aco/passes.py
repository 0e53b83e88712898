"""Sections 3.3 and 3.4: labeling each frame's nodes from those of the two preceding frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.sparse.csgraph import connected_components

from primacut_models.methods.aco.config import AcoConfig
from primacut_models.methods.aco.frame_graph import FrameGraph
from primacut_models.methods.aco.optimization import Energy, minimize_alternately
from primacut_models.methods.aco.ranking import normalize_distribution


class LabeledFrame(NamedTuple):
    graph: FrameGraph
    distributions: np.ndarray
    posteriors: np.ndarray
    labels: np.ndarray
    """(node_count,): 0 for the background, else the node's object."""


def run_passes(
    shot: Iterable[FrameGraph], object_count: int, config: AcoConfig
) -> Iterator[LabeledFrame]:
    if object_count > 1:
        config = replace(
            config,
            delta=config.multi_object_delta,
            min_confidence_ratio=config.multi_object_confidence_ratio,
        )
    forward = run_forward_pass(shot, object_count, config)
    while frames := list(islice(forward, config.backward_pass_frame_count)):
        yield from run_backward_pass(frames, object_count, config)


def run_forward_pass(
    shot: Iterable[FrameGraph], object_count: int, config: AcoConfig
) -> Iterator[LabeledFrame]:
    earlier: list[LabeledFrame] = []
    for graph in shot:
        earlier = [label_nodes(graph, earlier, -1, object_count, config), *earlier[:1]]
        yield earlier[0]


def run_backward_pass(
    frames: Sequence[LabeledFrame], object_count: int, config: AcoConfig
) -> list[LabeledFrame]:
    later = [keep_primary_components(frames[-1])]
    for frame in reversed(frames[:-1]):
        labeled = label_nodes(frame.graph, later[:2], 1, object_count, config)
        later.insert(0, keep_primary_components(labeled))
    return later


def label_nodes(
    graph: FrameGraph,
    references: Sequence[LabeledFrame],
    step: int,
    object_count: int,
    config: AcoConfig,
) -> LabeledFrame:
    """`references` are the frames at offsets `step` and `2 * step`, where they exist."""
    initial = np.array([graph.background, *[graph.foreground] * object_count])
    confidence = np.zeros_like(initial)
    for distance, reference in enumerate(references, 1):
        one_hot = np.eye(object_count + 1)[reference.labels]
        confidence += (graph.propagation[step * distance] @ one_hot).T  # (6)
    if (is_lost := ~confidence.any(1)).any():
        confidence[is_lost] = _initialize_confidence(graph, object_count, config)[is_lost]
    confidence += config.min_confidence_ratio * confidence.max(1, keepdims=True)
    targets = np.array([normalize_distribution(row) for row in confidence * initial])  # (7)
    walks = [graph.background_walk, *[graph.foreground_walk] * object_count]
    energy = Energy(walks, targets, graph.neighbor_weights, config.gamma, config.delta)
    *_, p = minimize_alternately(energy, np.r_[initial[:1], targets[1:]])
    priors = 1 / (references[0].distributions if references else p).max(1, keepdims=True)  # (19)
    priors[1:] *= config.foreground_prior_scale
    posteriors = p * priors / (p * priors).sum(0).clip(min=1e-30)  # (17)
    return LabeledFrame(graph, p, posteriors, posteriors.argmax(0))  # (18)


def _initialize_confidence(graph: FrameGraph, object_count: int, config: AcoConfig) -> np.ndarray:
    """With no reference labels, k-means divides the foreground among the objects."""
    confidence = np.ones((object_count + 1, len(graph.centers)))
    if object_count > 1:
        rng = np.random.default_rng(0)
        weights = normalize_distribution(graph.foreground**config.cluster_weight_exponent)
        samples = rng.choice(graph.centers, len(graph.centers), p=weights)
        clusters, _ = vq(graph.centers, kmeans(samples, object_count, rng=rng)[0])
        confidence[1:] = np.eye(object_count)[clusters].T
    return confidence


def keep_primary_components(frame: LabeledFrame) -> LabeledFrame:
    """Keep, of each object, the connected component with the largest sum of squared probabilities.

    The paper's plain sum prefers a large, faint region of background to a small object.
    """
    labels = np.zeros_like(frame.labels)
    for label, p in enumerate(frame.distributions[1:], 1):
        if (nodes := np.flatnonzero(frame.labels == label)).size:
            subgraph = frame.graph.neighbor_weights[nodes][:, nodes]
            _, components = connected_components(subgraph, directed=False)
            labels[nodes[components == np.bincount(components, p[nodes] ** 2).argmax()]] = label
    return frame._replace(labels=labels)
