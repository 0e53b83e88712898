"""CSNet: a backbone, a readout of object memory, and complementary foreground and background maps.

image -> blocks 0-7, frozen -> keys -> memory readout, with the guidance
                       |                            |
                       +----------------------------+-> blocks 8-11 -> decoder -> logits
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.dinov2 import (
    EMBED_DIM,
    PATCH_SIZE,
    Dinov2Backbone,
    flatten_grid,
)
from primacut_models.modeling.mask_decoder import COARSE_DIM, MaskDecoder, resize_bilinear
from primacut_models.modeling.object_memory import READOUT_DIM, Memory, MemoryMatch, MemoryReader
from primacut_models.ops.network_inputs import CELLS_PER_PATCH, GUIDANCE_CHANNEL_COUNT, KEY_DIM

# Frozen blocks see neither guidance nor memory, so a frame's keys do not depend on them.
FROZEN_DEPTH = 8
FROZEN_FEATURE_LAYERS = (2, 5, 7)
FEATURE_DIM = len(FROZEN_FEATURE_LAYERS) * EMBED_DIM
CONDITION_DIM = 256


class Encoding(NamedTuple):
    images: Tensor
    """(batch, 3, height, width) in [-1, 1]."""
    backbone_images: Tensor
    """The same, resized to PATCH_SIZE pixels a patch."""
    tokens: Tensor
    """(batch, 1 + patches, EMBED_DIM), after the frozen blocks."""
    features: Tensor
    """(batch, patches, FEATURE_DIM), from FROZEN_FEATURE_LAYERS."""
    keys: Tensor
    """(batch, patches, KEY_DIM), at unit length."""


class CSNetOutput(NamedTuple):
    logits: Tensor
    """(batch, 2, height / 2, width / 2): foreground, then background."""
    iou_logits: Tensor
    """(batch,): the logit of the mask's predicted IoU with the ground truth."""
    match: MemoryMatch


class CSNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = Dinov2Backbone().requires_grad_(False)
        self.backbone.blocks[FROZEN_DEPTH:].requires_grad_(True)
        self.to_keys = nn.Linear(FEATURE_DIM, KEY_DIM)
        self.memory_reader = MemoryReader()
        guidance_dim = GUIDANCE_CHANNEL_COUNT * CELLS_PER_PATCH**2
        self.condition_in = nn.Linear(guidance_dim + READOUT_DIM, CONDITION_DIM)
        self.condition_out = nn.Linear(CONDITION_DIM, EMBED_DIM)
        # Training starts from the pretrained backbone's own behavior.
        nn.init.zeros_(self.condition_out.weight)
        nn.init.zeros_(self.condition_out.bias)
        self.to_decoder = nn.Linear(FEATURE_DIM + EMBED_DIM + CONDITION_DIM, 4 * COARSE_DIM)
        self.to_iou = nn.Sequential(nn.Linear(EMBED_DIM + 2, 128), nn.ReLU(), nn.Linear(128, 1))
        self.decoder = MaskDecoder()

    def encode(self, images: Tensor, grid: tuple[int, int]) -> Encoding:
        """Run the frozen blocks on RGB bytes, (batch, height, width, 3), as `grid` patches."""
        images = images.permute(0, 3, 1, 2).to(self.to_keys.weight.dtype) * (2 / 255) - 1
        backbone_images = resize_bilinear(images, (grid[0] * PATCH_SIZE, grid[1] * PATCH_SIZE))
        tokens = self.backbone.embed_patches(backbone_images)
        layers = []
        for index, block in enumerate(self.backbone.blocks[:FROZEN_DEPTH]):
            tokens = block(tokens)
            if index in FROZEN_FEATURE_LAYERS:
                layers.append(functional.layer_norm(tokens[:, 1:], (EMBED_DIM,)))
        features = torch.cat(layers, 2)
        keys = functional.normalize(self.to_keys(features), dim=2)
        return Encoding(images, backbone_images, tokens, features, keys)

    def decode(self, encoding: Encoding, guidance: Tensor, memory: Memory) -> CSNetOutput:
        """Segment the object that `guidance` and `memory` describe, or else the salient one.

        Args:
            guidance: (batch, cell rows, cell columns, channels), from `build_guidance`.
        """
        readout, match = self.memory_reader(encoding.keys, memory)
        cells = functional.pixel_unshuffle(guidance.permute(0, 3, 1, 2), CELLS_PER_PATCH)
        inputs = torch.cat([flatten_grid(cells).to(readout.dtype), readout], 2)
        condition = functional.relu(self.condition_in(inputs))
        tokens = encoding.tokens + functional.pad(self.condition_out(condition), (0, 0, 1, 0))
        for block in self.backbone.blocks[FROZEN_DEPTH:]:
            tokens = block(tokens)
        tokens = functional.layer_norm(tokens, (EMBED_DIM,))

        patches = self.to_decoder(torch.cat([encoding.features, tokens[:, 1:], condition], 2))
        patch_grid = patches.unflatten(1, cells.shape[2:]).permute(0, 3, 1, 2)
        logits = self.decoder(encoding.images, encoding.backbone_images, patch_grid)
        iou_inputs = torch.cat([tokens[:, 0], _summarize_logits(logits).to(tokens.dtype)], 1)
        return CSNetOutput(logits, self.to_iou(iou_inputs)[:, 0], match)


def _summarize_logits(logits: Tensor) -> Tensor:
    """Return (batch, 2): the log odds of the IoU that the probabilities imply, and their peak."""
    probability = logits[:, 0, ::2, ::2].detach().float().sigmoid().flatten(1)
    intersection = (probability * (probability > 0.5)).sum(1)
    error = torch.minimum(probability, 1 - probability).sum(1)
    return torch.stack([((intersection + 1) / (error + 1)).log(), probability.amax(1)], 1)
