"""One frame as a graph of superpixels: the input of the forward and backward passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import csr_array

from primacut_models.methods.aco import graph
from primacut_models.methods.aco.config import AcoConfig
from primacut_models.methods.aco.optimization import RandomWalk
from primacut_models.methods.aco.ranking import compute_initial_distributions
from primacut_models.ops.optical_flow import build_pixel_grid, compute_optical_flow, warp_image
from primacut_models.ops.parallel import Window
from primacut_models.ops.superpixels import Superpixels


class SuperpixelFrame(NamedTuple):
    pts: int
    gray: np.ndarray
    superpixels: Superpixels
    colors: np.ndarray
    """(node_count, 3) mean CIELAB values."""


class MotionFrame(NamedTuple):
    frame: SuperpixelFrame
    flows: dict[int, np.ndarray]
    """(height, width, 2) optical flow to the frames at offsets -1 and 1, where they exist."""


@dataclass(frozen=True)
class FrameGraph:
    pts: int
    node_indices: np.ndarray
    """(height, width): each pixel's node."""
    centers: np.ndarray
    neighbor_weights: csr_array
    foreground_walk: RandomWalk
    background_walk: RandomWalk
    foreground: np.ndarray
    background: np.ndarray
    """r_f and r_b."""
    propagation: dict[int, csr_array]
    """C of equation 6, by the other frame's offset."""


def extract_superpixels(pts: int, image: np.ndarray, config: AcoConfig) -> SuperpixelFrame:
    """Partition a (height, width, 3) uint8 RGB image."""
    # OpenCV's 8-bit Lab stretches lightness by 2.55, which would outweigh the chroma.
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    superpixels = Superpixels(
        lab,
        round((lab.shape[0] * lab.shape[1] / config.superpixel_count) ** 0.5),
        compactness=config.compactness,
        iteration_count=config.slic_iteration_count,
        min_fragment_percent=config.min_fragment_percent,
    )
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return SuperpixelFrame(pts, gray, superpixels, superpixels.pool_mean(lab))


def compute_adjacent_flows(window: Window[SuperpixelFrame], config: AcoConfig) -> MotionFrame:
    flows = {
        offset: compute_optical_flow(window.current.gray, other.gray, config.flow)
        for offset, other in window.neighbors.items()
    }
    return MotionFrame(window.current, flows)


def trace_pixels(window: Window[MotionFrame], step: int) -> Iterator[np.ndarray]:
    """Yield each pixel's (x, y) in the frames at offsets `step`, `2 * step`, ... of `window`."""
    frames = window.neighbors | {0: window.current}
    coordinates, offset = build_pixel_grid(window.current.frame.gray.shape), 0
    while offset + step in frames:
        coordinates = coordinates + warp_image(frames[offset].flows[step], coordinates)
        offset += step
        yield coordinates


def build_frame_graph(window: Window[MotionFrame], config: AcoConfig) -> FrameGraph:
    pts, gray, superpixels, colors = window.current.frame
    labels = superpixels.labels
    centers = superpixels.pool_mean(build_pixel_grid(gray.shape))
    displacements, propagation = [], {}
    for step in window.current.flows:
        trajectory = list(trace_pixels(window, step))
        displacements.append(superpixels.pool_mean(trajectory[-1]) - centers)
        for offset, coordinates in zip((step, 2 * step), trajectory, strict=False):
            other = window.neighbors[offset].frame.superpixels
            propagation[offset] = _match_nodes(superpixels, other, coordinates)

    one_ring = graph.build_one_ring(labels)
    four_ring = graph.build_k_ring(one_ring, 4)
    color_distances = graph.compute_edge_distances(four_ring, colors, config.min_color_range)
    # Flow is wrong in pixels that are about to be occluded, but right in the other direction.
    directed = [
        graph.compute_edge_distances(four_ring, each, config.min_flow_range)
        for each in displacements
    ]
    flow_distances = np.min(directed or [color_distances], 0)
    distances = (1 - config.flow_weight) * color_distances + config.flow_weight * flow_distances
    is_boundary = np.zeros(len(colors))
    is_boundary[labels[[0, -1]]] = is_boundary[labels[:, [0, -1]]] = 1
    foreground, background = compute_initial_distributions(
        graph.compute_affinities(four_ring, distances, config.ranking_sigma_squared),
        is_boundary,
        2 * centers / gray.shape[::-1] - 1,
        config,
    )
    weights = graph.compute_affinities(four_ring, color_distances, config.sigma_squared)
    neighbor_weights = csr_array(weights * one_ring)
    return FrameGraph(
        pts=pts,
        node_indices=labels.astype(np.uint16),
        centers=centers,
        neighbor_weights=neighbor_weights,
        foreground_walk=RandomWalk(
            graph.build_transition_matrix(neighbor_weights, config.foreground_self_weight)
        ),
        background_walk=RandomWalk(
            graph.build_transition_matrix(weights, config.background_self_weight)
        ),
        foreground=foreground,
        background=background,
        propagation=propagation,
    )


def _match_nodes(current: Superpixels, other: Superpixels, coordinates: np.ndarray) -> csr_array:
    labels = other.labels.astype(np.uint16)
    matched = cv2.remap(labels, coordinates, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    shape = len(current.areas), len(other.areas)
    return graph.build_cooccurrence_matrix(current.labels, matched, shape)
