"""Temporal smoothing of ROI logits, as batched tensor code."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.mask_decoder import resize_bilinear

THUMBNAIL_STRIDE = 2
# Blocks are matched on a grid of cells with this many thumbnail pixels along a side.
MATCH_STRIDE = 2
MATCH_RADIUS = 2
MATCH_BLOCK_SIZE = 5
MATCH_TEMPERATURE = 0.01
# Two confident neighbors must be able to overrule a frame that is confidently wrong.
MAX_LOGIT = 5.0
NEIGHBOR_WEIGHT = 0.9
# A neighbor's weight fades where its colors differ by about this much, on a scale of -1 to 1.
COLOR_TOLERANCE = 0.2


class TemporalFusion(nn.Module):
    """Averages each frame's logits with its two neighbors', where their images agree.

    ROIs follow the object, so a short search aligns adjacent frames. A part that moves farther
    changes the colors there, and keeps its own logits.
    """

    def forward(self, logits: Tensor, thumbnails: Tensor) -> tuple[Tensor]:
        """Return the logits of all frames but the first and the last, (frames - 2, size, size).

        Args:
            logits: (frames, size, size), of consecutive frames.
            thumbnails: Their luma in [-1, 1], (frames, 1, size / THUMBNAIL_STRIDE, likewise).
        """
        logits, thumbnails = logits.float().clamp(-MAX_LOGIT, MAX_LOGIT), thumbnails.float()
        cells = _blur_maps(thumbnails, MATCH_STRIDE, MATCH_STRIDE)
        total, total_weight = logits[1:-1], torch.ones_like(logits[1:-1])
        for neighbors in (slice(None, -2), slice(2, None)):
            shifts = self._match_blocks(cells[1:-1], cells[neighbors])
            difference = _warp_maps(thumbnails[neighbors], shifts) - thumbnails[1:-1]
            mismatch = _blur_maps(difference.abs(), 3) / COLOR_TOLERANCE
            weights = NEIGHBOR_WEIGHT / (1 + mismatch * mismatch) ** 2
            weights = functional.interpolate(weights, scale_factor=THUMBNAIL_STRIDE)[:, 0]
            total = total + weights * _warp_maps(logits[neighbors, None], shifts)[:, 0]
            total_weight = total_weight + weights
        return (total / total_weight,)

    def _match_blocks(self, cells: Tensor, others: Tensor) -> Tensor:
        """Return (frames, 2, blocks, blocks): the x and y shift to `others`, on a side of 2."""
        size = cells.shape[2]
        padded = functional.pad(others, (MATCH_RADIUS,) * 4, mode="replicate")
        starts = product(range(2 * MATCH_RADIUS + 1), repeat=2)
        candidates = torch.cat([padded[..., y : y + size, x : x + size] for y, x in starts], 1)
        costs = _blur_maps((candidates - cells).abs(), MATCH_BLOCK_SIZE, MATCH_BLOCK_SIZE // 2)
        probabilities = (costs.permute(0, 2, 3, 1) / -MATCH_TEMPERATURE).softmax(3)
        offsets = torch.arange(-MATCH_RADIUS, MATCH_RADIUS + 1, device=cells.device) * 2 / size
        grid = torch.unflatten(probabilities, 3, (len(offsets), len(offsets)))
        return torch.stack([(grid.sum(axis) * offsets).sum(3) for axis in (3, 4)], 1)


def _blur_maps(maps: Tensor, size: int, stride: int = 1) -> Tensor:
    """A box filter. ONNX Runtime runs a convolution several times faster than average pooling."""
    channel_count = maps.shape[1]
    kernel = maps.new_full((channel_count, 1, size, size), size**-2)
    return functional.conv2d(maps, kernel, None, stride, (size - 1) // 2, groups=channel_count)


def _warp_maps(maps: Tensor, shifts: Tensor) -> Tensor:
    size = maps.shape[2]
    centers = (torch.arange(size, device=maps.device) + 0.5) * 2 / size - 1
    grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"))
    coordinates = (grid + resize_bilinear(shifts, (size, size))).permute(0, 2, 3, 1)
    # This equals border padding, which takes ONNX Runtime twice as long.
    coordinates = coordinates.clamp(centers[0], centers[-1])
    return functional.grid_sample(maps, coordinates, align_corners=False)
