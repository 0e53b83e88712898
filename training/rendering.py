"""Rendering a stack of layers through a camera, as an image and its masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from training.randomness import Random

# Layers are warped through a mesh with this many cells along each side.
MESH_CELLS = 8


@dataclass(frozen=True)
class Layer:
    rgba: np.ndarray
    """(height, width, 4) uint8. Alpha is the object's mask."""
    is_target: bool
    is_opaque: bool = False
    """Whether the pixels outside the mask are drawn too, as a photograph's are."""
    transform: np.ndarray = field(default_factory=lambda: np.eye(3))
    """From the layer's pixels to the scene's."""
    deformation: float = 0.0
    """The standard deviation of a random warp, in the layer's pixels."""


class Scene(NamedTuple):
    layers: list[Layer]
    """From back to front; the first is opaque and sets the scene's size."""

    @property
    def size(self) -> np.ndarray:
        """Width and height."""
        return np.array(self.layers[0].rgba.shape[1::-1], float)

    def find_target_bounds(self) -> np.ndarray | None:
        """Return (left, top, right, bottom) in scene pixels, or None if there is no target."""
        corners = []
        for layer in self.layers:
            if layer.is_target:
                x, y, width, height = cv2.boundingRect((layer.rgba[::2, ::2, 3] > 127).view("u1"))
                points = [(2 * a, 2 * b, 1) for a in (x, x + width) for b in (y, y + height)]
                corners += [layer.transform @ point for point in points if width]
        if not corners:
            return None
        inside = np.clip(np.array(corners)[:, :2], 0, self.size)
        return np.r_[inside.min(0), inside.max(0)]


class Rendering(NamedTuple):
    image: np.ndarray
    target: np.ndarray
    """(height, width) uint8, 255 on the target."""
    others: np.ndarray
    """Likewise, on the other objects."""


def build_transform(
    source: Sequence[float] | np.ndarray,
    destination: Sequence[float] | np.ndarray,
    scale: Sequence[float] | np.ndarray,
    angle_radians: float = 0.0,
) -> np.ndarray:
    """Return the 3x3 matrix that scales (x, y) and rotates about `source`, and moves it."""
    cosine, sine = np.cos(angle_radians), np.sin(angle_radians)
    matrix = np.eye(3)
    matrix[:2, :2] = np.array([[cosine, -sine], [sine, cosine]]) * scale
    matrix[:2, 2] = destination - matrix[:2, :2] @ source
    return matrix


def render_scene(
    scene: Scene, camera: np.ndarray, shape: tuple[int, int], rng: Random
) -> Rendering:
    """Render at `shape`, whose sides are multiples of 8. `camera` maps its pixels to the scene."""
    image: np.ndarray = np.zeros((*shape, 3), np.uint8)
    masks: dict[bool, np.ndarray] = {
        is_target: np.zeros(shape, np.uint8) for is_target in (True, False)
    }
    for layer in scene.layers:
        rgba = _warp_layer(layer, np.linalg.inv(layer.transform) @ camera, shape, rng)
        color, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
        if layer.is_opaque:
            image = color
        elif (bounds := cv2.boundingRect(alpha))[2]:
            x, y, width, height = bounds
            region = np.s_[y : y + height, x : x + width]
            weight = alpha[region] * np.float32(1 / 255)
            image[region] = cv2.blendLinear(color[region], image[region], weight, 1 - weight)
        masks[layer.is_target] = cv2.max(masks[layer.is_target], alpha)
        masks[not layer.is_target] = cv2.min(masks[not layer.is_target], 255 - alpha)
    return Rendering(image, masks[True], masks[False])


def _warp_layer(
    layer: Layer, to_layer: np.ndarray, shape: tuple[int, int], rng: Random
) -> np.ndarray:
    height, width = shape
    step_y, step_x = height // MESH_CELLS, width // MESH_CELLS
    nodes = np.arange(MESH_CELLS + 1)
    mesh = np.dstack(np.meshgrid(nodes * step_x, nodes * step_y)) @ to_layer[:2, :2].T
    mesh += to_layer[:2, 2] + layer.deformation * rng.smooth_noise(mesh.shape, 4, 2)
    rgba = layer.rgba
    # Halving first avoids aliasing.
    for _ in range(int(np.log2(abs(np.linalg.det(to_layer)) + 1e-9) / 2 + 0.3)):
        rgba, mesh = cv2.pyrDown(rgba), mesh / 2
    dense = cv2.resize(mesh.astype(np.float32), (width + step_x, height + step_y))
    coordinates = dense[step_y // 2 :, step_x // 2 :][:height, :width]
    border = cv2.BORDER_REPLICATE if layer.is_opaque else cv2.BORDER_CONSTANT
    return cv2.remap(rgba, coordinates, None, cv2.INTER_LINEAR, borderMode=border)
