"""ResNet-50 without its classifier. It is frozen, so its batch norms are folded in."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

# Res2 to Res5: output channels, block count and stride.
STAGES = ((256, 3, 1), (512, 4, 2), (1024, 6, 2), (2048, 3, 2))
BATCH_NORM_EPSILON = 1e-5
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Bottleneck(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        hidden_channels = out_channels // 4
        self.shortcut = (
            nn.Conv2d(in_channels, out_channels, 1, stride) if in_channels != out_channels else None
        )
        self.layer = nn.ModuleList(
            [
                nn.Conv2d(in_channels, hidden_channels, 1),
                nn.Conv2d(hidden_channels, hidden_channels, 3, stride, 1),
                nn.Conv2d(hidden_channels, out_channels, 1),
            ]
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) to (N, out_channels, H / stride, W / stride)."""
        reduce, spatial, expand = self.layer
        residual = expand(spatial(reduce(features).relu_()).relu_())
        return residual.add_(self.shortcut(features) if self.shortcut else features).relu_()


class ResNet50Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)
        self.stem = nn.Conv2d(3, 64, 7, 2, 3)
        self.stages = nn.ModuleList()
        in_channels = 64
        for out_channels, block_count, stride in STAGES:
            blocks = [Bottleneck(in_channels, out_channels, stride)]
            blocks += [Bottleneck(out_channels, out_channels, 1) for _ in range(block_count - 1)]
            self.stages.append(nn.Sequential(*blocks))
            in_channels = out_channels

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the outputs of Res3, Res4 and Res5.

        Args:
            images: (N, H, W, 3) RGB in [0, 255], of any dtype.

        Returns:
            (N, 512, H / 8, W / 8), (N, 1024, H / 16, W / 16) and (N, 2048, H / 32, W / 32).
        """
        scaled = images.permute(0, 3, 1, 2).to(self.mean.dtype) / 255
        levels = [torch.max_pool2d(self.stem((scaled - self.mean) / self.std).relu_(), 3, 2, 1)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[2:]

    def load_pretrained(self, state_dict: Mapping[str, Tensor]) -> None:
        """Load the state dict of `microsoft/resnet-50`."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d):
                prefix = f"resnet.{_to_pretrained_name(name)}"
                mean, variance, scale, shift = (
                    state_dict[f"{prefix}.normalization.{key}"]
                    for key in ("running_mean", "running_var", "weight", "bias")
                )
                kernel = state_dict[f"{prefix}.convolution.weight"]
                weight, bias = fuse_conv_bn_weights(
                    kernel, None, mean, variance, BATCH_NORM_EPSILON, scale, shift
                )
                layer.load_state_dict({"weight": weight, "bias": bias})


def _to_pretrained_name(name: str) -> str:
    if name == "stem":
        return "embedder.embedder"
    _, stage, suffix = name.split(".", 2)
    return f"encoder.stages.{stage}.layers.{suffix}"
