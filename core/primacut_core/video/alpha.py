"""Rendering a frame with transparency as an opaque image."""

import numpy as np
from PIL import Image

# Not black, which would be detected as letterbox bars.
BACKGROUND_LEVELS = (128, 232, 48)
SAMPLE_SHAPE = (64, 64)


def select_background_level(rgba: np.ndarray | None) -> int:
    """The gray level that contrasts most with the visible pixels of a uint8 (h, w, 4) sample."""
    if rgba is None or not (visible := rgba[rgba[..., 3] >= 128, :3].astype(int)).size:
        return BACKGROUND_LEVELS[0]
    return max(
        BACKGROUND_LEVELS,
        key=lambda level: float(np.percentile(np.abs(visible - level).max(axis=1), 20)),
    )


def composite_over_gray(rgba: np.ndarray, level: int) -> np.ndarray:
    """uint8 (height, width, 4) with straight alpha, to uint8 (height, width, 3)."""
    foreground = Image.fromarray(rgba)
    background = Image.new("RGB", foreground.size, (level,) * 3)
    background.paste(foreground, mask=foreground)
    return np.asarray(background)
