"""The interface of an inference backend.

A program (see `programs.py`) is tensor code that both backends run. Only the two operations at
display resolution, cropping and pasting, are each backend's own, since a CPU does them several
times faster with OpenCV than with tensor operations.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from primacut_models.ops.arrays import Array
from primacut_models.ops.boxes import Box
from primacut_models.ops.frames import Frame

SAM2_PROGRAMS = (
    "sam2_image_encoder",
    "sam2_memory_attention",
    "sam2_mask_decoder",
    "sam2_memory_encoder",
)
# The network whose weights each program needs.
PROGRAM_NETWORKS = {
    "csnet": "csnet",
    "temporal_fusion": None,
    "csnet_paper": "csnet_paper",
    **dict.fromkeys(SAM2_PROGRAMS, "sam2"),
}


class NetworkOutput(NamedTuple):
    """What the `csnet` program returns for images of (batch, height, width, 3)."""

    logits: Array
    """(batch, height / 2, width / 2); positive on the object."""
    affinity: Array
    """Likewise, in about [0, 1]: how well the memory matches. It decides between objects."""
    thumbnails: Array
    """For the `temporal_fusion` program."""
    keys: Array
    """(batch, patches, KEY_DIM)."""
    statistics: Array
    """(batch, 7), in the order of the fields of `MaskStatistics`."""


class RoiLogits(NamedTuple):
    """One object in each frame of a batch."""

    label: int
    rois: Sequence[Box]
    """Snapped to pixels, by `snap_roi`."""
    logits: Array
    """(batch, size, size); positive on the object."""


class PastedMasks(NamedTuple):
    labels: np.ndarray
    """(batch, height, width) uint8, on the host."""
    extents: np.ndarray
    """(batch, objects, 5) integers: the pixel count, then x, y, width and height."""


class InferenceBackend(Hashable, Protocol):
    batch_size: int
    xp: ModuleType
    """`numpy` or `torch`, for the functions that they share."""

    def map_batches[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Apply `function` in order, to as many batches at once as keep the device busy."""

    def run(self, program: str, *inputs: Array) -> Sequence[Array]:
        """Run a program on host or device arrays. A sample's result depends on no other sample."""

    def to_device(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> np.ndarray: ...

    def load_frames(self, frames: Sequence[Frame]) -> Any:
        """Make frames of one shape available to `crop_frames`."""

    def crop_frames(self, frame_batch: Any, rois: Sequence[Box], size: int) -> Array:
        """Return each frame's ROI as RGB in [0, 255], (batch, size, size, 3)."""

    def paste_masks(self, objects: Sequence[RoiLogits], shape: tuple[int, int]) -> PastedMasks:
        """Upsample logits to frames of this height and width; the highest positive one wins."""


def snap_roi(roi: Box, shape: tuple[int, int]) -> Box:
    """Grow `roi` to even pixel coordinates, which are whole pixels of 4:2:0 chroma too."""
    sizes = np.array(shape[::-1])
    start = np.minimum(np.multiply(roi[:2], sizes) + 1e-3, sizes - 1) // 2 * 2
    stop = np.clip(-((1e-3 - np.multiply(roi[2:], sizes)) // 2) * 2, start + 2, None)
    return Box(*(start / sizes).tolist(), *(np.minimum(stop, sizes) / sizes).tolist())
