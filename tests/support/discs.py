"""Shaded discs on a plain background: objects that SAM 2 finds at any input size."""

import numpy as np

SHAPE = (180, 320)
COLORS = ((235, 40, 30), (30, 60, 220), (250, 200, 30))


def render_discs(*discs, shape=SHAPE):
    """Return an RGB image and its labels. Each disc is (x, y, radius) in pixels, or None."""
    y, x = np.mgrid[: shape[0], : shape[1]]
    image = np.array((150, 175, 195)) - 40 * y[..., None] / shape[0]
    labels = np.zeros(shape, np.uint8)
    for label, disc in enumerate(discs, 1):
        if disc is not None:
            u, v = (x - disc[0]) / disc[2], (y - disc[1]) / disc[2]
            mask = u**2 + v**2 < 1
            shading = 1 - 0.25 * ((u + 0.4) ** 2 + (v + 0.4) ** 2)
            image[mask] = shading[mask, None] * COLORS[label - 1]
            labels[mask] = label
    return image.astype(np.uint8), labels
