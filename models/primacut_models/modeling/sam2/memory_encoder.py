"""Encodes a frame and its mask as an entry of SAM 2.1's memory."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.sam2.layers import FEATURE_DIM, ChannelNorm, Sam2Program

MEMORY_DIM = 64
# The logit of a certain pixel.
MAX_LOGIT = 10.0


class DownsamplingBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, 2, 1)
        self.layer_norm = ChannelNorm(out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.gelu(self.layer_norm(self.conv(maps)))


class ConvNextBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise_conv = nn.Conv2d(FEATURE_DIM, FEATURE_DIM, 7, padding=3, groups=FEATURE_DIM)
        self.layer_norm = nn.LayerNorm(FEATURE_DIM, eps=1e-6)
        self.pointwise_conv1 = nn.Linear(FEATURE_DIM, 4 * FEATURE_DIM)
        self.pointwise_conv2 = nn.Linear(4 * FEATURE_DIM, FEATURE_DIM)
        self.scale = nn.Parameter(torch.zeros(FEATURE_DIM))

    def forward(self, maps: Tensor) -> Tensor:
        tokens = self.layer_norm(self.depthwise_conv(maps).permute(0, 2, 3, 1))
        tokens = self.pointwise_conv2(functional.gelu(self.pointwise_conv1(tokens)))
        return maps + (self.scale * tokens).permute(0, 3, 1, 2)


class MemoryEncoder(Sam2Program):
    checkpoint_prefixes = (
        "memory_encoder.",
        "memory_encoder.mask_downsampler.",
        "prompt_encoder.mask_embed.",
    )

    def __init__(self) -> None:
        super().__init__()
        dim = FEATURE_DIM
        self.layers = nn.Sequential(
            *(DownsamplingBlock(*pair) for pair in pairwise((1, 4, 16, 64, dim)))
        )
        self.final_conv, self.feature_projection = nn.Conv2d(dim, dim, 1), nn.Conv2d(dim, dim, 1)
        self.memory_fuser = nn.ModuleDict(
            {"layers": nn.Sequential(ConvNextBlock(), ConvNextBlock())}
        )
        self.projection = nn.Conv2d(dim, MEMORY_DIM, 1)
        self.occlusion_spatial_embedding_parameter = nn.Parameter(torch.zeros(1, MEMORY_DIM))
        # These embed the mask as a prompt.
        self.mask_downsample = nn.Conv2d(1, 1, 4, 4)
        self.conv1, self.layer_norm1 = nn.Conv2d(1, 4, 2, 2), ChannelNorm(4)
        self.conv2, self.layer_norm2 = nn.Conv2d(4, 16, 2, 2), ChannelNorm(16)
        self.conv3 = nn.Conv2d(16, dim, 1)

    def forward(self, features: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory, (1, MEMORY_DIM, G, G), and `features` conditioned on the mask.

        Args:
            features: (1, FEATURE_DIM, G, G).
            probabilities: The mask, (1, 1, S, S). All 0 means that the object is occluded.
        """
        mask = probabilities.to(features.dtype)
        maps = self.final_conv(self.layers((2 * mask - 1) * MAX_LOGIT))
        maps = self.memory_fuser["layers"](maps + self.feature_projection(features))
        occlusion = self.occlusion_spatial_embedding_parameter * (mask.max() == 0)
        prompt = functional.gelu(self.layer_norm1(self.conv1(self.mask_downsample(mask))))
        prompt = self.conv3(functional.gelu(self.layer_norm2(self.conv2(prompt))))
        return self.projection(maps) + occlusion[..., None, None], features + prompt
