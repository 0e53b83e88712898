"""Batched cropping and pasting as matrix products, which a GPU runs faster than sampling."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def crop_planes(planes: Tensor, rois: Tensor, size: int) -> Tensor:
    """Resize an ROI of each sample, with antialiasing.

    Args:
        planes: (batch, channels, height, width), floating point.
        rois: (batch, 4) float32: left, top, right and bottom in the planes' pixels.

    Returns:
        (batch, channels, size, size).
    """
    weights = []
    for axis, length in enumerate((planes.shape[3], planes.shape[2])):
        start, stop = rois[:, axis, None], rois[:, axis + 2, None]
        step = (stop - start) / size
        centers = start + step * _build_centers(size, rois)
        # Half the usual support matches halving followed by bilinear sampling, as on the CPU.
        radius = (0.5 + step / 2).clamp(min=1)[..., None]
        weights.append(_build_weights(centers, length, radius).to(planes.dtype)[:, None])
    return weights[1] @ planes @ weights[0].mT


def paste_logits(logits: Tensor, rois: Tensor, shape: tuple[int, int]) -> Tensor:
    """Upsample (batch, size, size) into each ROI of (batch, *shape); 0 outside it."""
    weights = []
    for axis, length in enumerate(shape[::-1]):
        start, stop = rois[:, axis, None], rois[:, axis + 2, None]
        pixels = _build_centers(length, rois)
        centers = (pixels - start) / (stop - start) * logits.shape[2 - axis]
        is_inside = ((pixels > start) & (pixels < stop))[..., None]
        matrix = _build_weights(centers, logits.shape[2 - axis], 1.0) * is_inside
        weights.append(matrix.to(logits.dtype))
    return weights[1] @ logits @ weights[0].mT


def paste_objects(
    objects: Sequence[tuple[Tensor, Tensor]], shape: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Upsample each object's (ROIs, logits); the highest positive logit takes a pixel.

    Returns:
        The masks as `np.packbits` packs rows, (batch, objects, height, bytes), and the `extents` of
        `PastedMasks`.
    """
    _, first_logits = objects[0]
    best = first_logits.new_zeros((len(first_logits), *shape))
    owners = torch.zeros_like(best, dtype=torch.uint8)
    for number, (rois, logits) in enumerate(objects, 1):
        upsampled = paste_logits(logits, rois, shape)
        owners = owners.masked_fill(upsampled > best, number)
        best = torch.maximum(best, upsampled)
    masks = [owners == number for number in range(1, len(objects) + 1)]
    return torch.stack([*map(_pack_bits, masks)], 1), torch.stack([*map(_measure_masks, masks)], 1)


def _pack_bits(masks: Tensor) -> Tensor:
    bits = functional.pad(masks.view(torch.uint8), (0, -masks.shape[2] % 8))
    shifts = 7 - torch.arange(8, dtype=torch.uint8, device=masks.device)
    return (torch.unflatten(bits, 2, (-1, 8)) << shifts).sum(3, dtype=torch.uint8)


def _measure_masks(masks: Tensor) -> Tensor:
    """Return (batch, 5): the pixel count, x, y, width and height of (batch, height, width) bool."""
    row_counts = masks.sum(2, dtype=torch.int32)
    starts, sizes = [], []
    for is_present in (masks.any(1).int(), (row_counts > 0).int()):
        starts.append(is_present.argmax(1))
        sizes.append(is_present.shape[1] - is_present.flip(1).argmax(1) - starts[-1])
    return torch.stack([row_counts.sum(1), *starts, *sizes], 1)


def _build_centers(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, dtype=torch.float32, device=like.device) + 0.5


def _build_weights(centers: Tensor, length: int, radius: Tensor | float) -> Tensor:
    """Return a triangle filter, (batch, outputs, length), for (batch, outputs) source positions."""
    distances = centers.clamp(0.5, length - 0.5)[..., None] - _build_centers(length, centers)
    weights = (1 - distances.abs() / radius).relu()
    return weights / weights.sum(2, keepdim=True)
