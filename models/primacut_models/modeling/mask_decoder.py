"""From patch features to logits at the input's resolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# Each patch gives 2 x 2 cells of this many channels.
COARSE_DIM = 96


def resize_bilinear(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (batch, channels, height, width)."""
    return functional.interpolate(maps, size, mode="bilinear")


def _build_convolution(
    in_channels: int, out_channels: int, *, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _upsample(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="nearest")


class MaskDecoder(nn.Module):
    """A small U-Net on the backbone's input, then a correction from the image at its full size."""

    def __init__(self) -> None:
        super().__init__()
        self.down_2 = _build_convolution(3, 16, kernel_size=4, stride=2)
        self.down_4 = _build_convolution(16, 48, stride=2)
        self.up_8 = nn.Sequential(
            _build_convolution(COARSE_DIM, 96), _build_convolution(96, 48, kernel_size=1)
        )
        self.up_4 = nn.Sequential(_build_convolution(48, 32), _build_convolution(32, 16))
        self.up_2 = _build_convolution(16, 16)
        self.to_logits = nn.Conv2d(16, 2, 1)
        self.detail_stem = nn.Conv2d(3, 16, 4, 2, 1)
        self.detail_in = nn.Conv2d(16, 16, 1)
        self.detail = nn.Conv2d(16, 16, 3, 1, 1)
        self.detail_out = nn.Conv2d(16, 2, 1)
        for tensor in self.detail_out.parameters():
            nn.init.zeros_(tensor)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, backbone_images: Tensor, patch_features: Tensor) -> Tensor:
        """Return foreground and background logits, (batch, 2, height / 2, width / 2).

        Args:
            images: (batch, 3, height, width) in [-1, 1].
            backbone_images: The same, resized to 16 pixels a patch.
            patch_features: (batch, 4 * COARSE_DIM, grid height, grid width).
        """
        stride_2 = self.down_2(backbone_images)
        features = self.up_8(functional.pixel_shuffle(patch_features, 2))
        features = self.up_4(_upsample(features) + self.down_4(stride_2))
        features = self.up_2(_upsample(features) + stride_2)
        # The 1 x 1 convolutions commute with the resize, so one resize serves both.
        features = resize_bilinear(features, [side // 2 for side in images.shape[2:]])
        detail = self.detail(self.detail_stem(images).relu() + self.detail_in(features)).relu()
        return self.to_logits(features) + self.detail_out(detail)
