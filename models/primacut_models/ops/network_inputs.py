"""The layout of the networks' inputs, for code that must not import torch."""

from functools import cache

import numpy as np

KEY_DIM = 128
# Guidance and memory masks have this many cells along each side of a patch.
CELLS_PER_PATCH = 4
# The channels of the guidance map.
MOTION_CHANNELS = slice(0, 3)
IS_ROI_CHANNEL = 3
PRIOR_CHANNEL = 4
GUIDANCE_CHANNEL_COUNT = 5
# The kinds of memory entry.
EMPTY_ENTRY, AUTOMATIC_ENTRY, PROMPT_ENTRY = 0, 1, 2
SAM2_WINDOW_SIZE = 14


def build_guidance(
    grid: tuple[int, int],
    *,
    is_roi: bool,
    motion: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> np.ndarray:
    """Return (cell rows, cell columns, GUIDANCE_CHANNEL_COUNT) float32 for a grid of patches.

    Args:
        motion: (cell rows, cell columns, 3), the residual flow.
        prior: (cell rows, cell columns) in [0, 1], a rough mask of the object.
    """
    height, width = (side * CELLS_PER_PATCH for side in grid)
    guidance = np.zeros((height, width, GUIDANCE_CHANNEL_COUNT), np.float32)
    guidance[..., IS_ROI_CHANNEL] = is_roi
    if motion is not None:
        guidance[..., MOTION_CHANNELS] = motion
    if prior is not None:
        guidance[..., PRIOR_CHANNEL] = 2 * prior - 1
    return guidance


def group_cells(mask: np.ndarray) -> np.ndarray:
    """Turn (cell rows, cell columns) into (patches, CELLS_PER_PATCH ** 2), as memory holds it."""
    height, width = (side // CELLS_PER_PATCH for side in mask.shape)
    cells = mask.reshape(height, CELLS_PER_PATCH, width, CELLS_PER_PATCH).swapaxes(1, 2)
    return cells.reshape(height * width, -1)


@cache
def build_window_indices(grid_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how SAM 2.1 splits a square grid of tokens into windows, and how it joins them.

    The first is (windows, size, size): each token's index in the flattened grid, or -1 for padding.
    The second is (grid_size, grid_size): each token's index in the flattened windows.
    """
    size, padding = SAM2_WINDOW_SIZE, -grid_size % SAM2_WINDOW_SIZE
    indices = np.arange(grid_size**2).reshape(grid_size, grid_size)
    padded = np.pad(indices, (0, padding), constant_values=-1)
    windows = padded.reshape(len(padded) // size, size, -1, size).swapaxes(1, 2)
    inverse = np.argsort(windows, None)[-indices.size :].reshape(indices.shape)
    return windows.reshape(-1, size, size), inverse
