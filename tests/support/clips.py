"""Synthetic clips that need no test data."""

import av
import numpy as np


def render_disc_frame(index, shape=(240, 426)):
    """Return the RGB image and the ground-truth mask of a striped disc that moves right."""
    height, width = shape
    y, x = np.mgrid[:height, :width]
    radius = 0.28 * height
    x, y = (x - (0.4 + 0.006 * index) * width) / radius, (y - 0.5 * height) / radius
    mask = x**2 + y**2 < 1
    shading = np.clip(1 - 0.3 * ((x + 0.4) ** 2 + (y + 0.4) ** 2), 0, 1)[..., None]
    stripes = np.where(np.sin(7 * x + 3 * y)[..., None] > 0, (235, 40, 30), (250, 200, 30))
    return np.where(mask[..., None], stripes * shading, (150, 175, 195)).astype(np.uint8), mask


def write_clip(path, images):
    """Encode H.264 at 24 fps, with a keyframe every 60 frames."""
    options = {"crf": "20", "preset": "veryfast", "g": "60", "sc_threshold": "0"}
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=24, options=options)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        output.mux(stream.encode(None))
    return path
