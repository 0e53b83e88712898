"""CSNet as section 3.2 and Table 1 of its paper define it. Layers have the table's names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.resnet50 import ResNet50Backbone

GROUP_COUNT = 32
DILATIONS = (1, 2, 3, 4, 5)


def _build_pointwise_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def _build_grouped_conv(
    in_channels: int, out_channels: int, *, groups: int = GROUP_COUNT, dilation: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, 1, dilation, dilation, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = _build_grouped_conv(channels, 256)
        self.mixing = _build_pointwise_conv(256, channels)
        nn.init.zeros_(self.mixing.get_parameter("1.weight"))

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, channels, H, W) to the same shape."""
        return (features + self.mixing(self.spatial(features).relu_())).relu_()


def _build_pooling_block() -> nn.Sequential:
    """Conv1_pb and Conv2_pb, Pool, then Conv3_pb and Conv4_pb."""
    return nn.Sequential(ResidualBlock(2048), nn.AvgPool2d(2, ceil_mode=True), ResidualBlock(2048))


class OutputBranch(nn.Module):
    """The foreground branch or the background branch."""

    def __init__(self) -> None:
        super().__init__()
        self.conv7 = nn.ModuleList(
            _build_pointwise_conv(256 if dilation > 1 else 512, 512) for dilation in DILATIONS
        )
        self.conv8 = nn.ModuleList(
            _build_grouped_conv(512, 256, dilation=dilation) for dilation in DILATIONS
        )
        self.conv9 = _build_pointwise_conv(256 * len(DILATIONS), 256)
        self.conv10 = _build_grouped_conv(256, 64, groups=8)
        # The table's 3x3 kernel would leave gaps at stride 4, and give 157 pixels, not 161.
        self.deconv1 = nn.ConvTranspose2d(64, 1, 7, 4, 1)
        bilinear = 1 - torch.arange(-3, 4).abs() / 4
        self.deconv1.weight.data = 0.05 * torch.randn(64, 1, 1, 1) * torch.outer(bilinear, bilinear)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, 512, H, W) features to (N, 1, 4 H + 1, 4 W + 1) logits."""
        outputs = []
        for conv7, conv8 in zip(self.conv7, self.conv8, strict=True):
            features = conv8(conv7(features).relu_()).relu_()
            outputs.append(features)
        return self.deconv1(self.conv10(self.conv9(torch.cat(outputs, 1)).relu_()).relu_())


class PaperCSNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNet50Backbone().requires_grad_(False)
        self.pb1, self.pb2 = _build_pooling_block(), _build_pooling_block()
        self.res3_norm = nn.BatchNorm2d(512)
        self.conv1_to_4 = nn.ModuleList(
            _build_pointwise_conv(channels, 512) for channels in (1024, 2048, 2048, 2048)
        )
        self.conv5_and_6 = ResidualBlock(512)
        self.foreground, self.background = OutputBranch(), OutputBranch()
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Compute foreground and background logits.

        Args:
            images: (N, H, W, 3) RGB in [0, 255]. The paper's H and W are 320.

        Returns:
            One tensor, (N, 2, H / 2 + 1, W / 2 + 1).
        """
        res3, res4, res5 = self.backbone(images)
        pooled = self.pb1(res5)
        levels = res4, res5, pooled, self.pb2(pooled)
        fused = self.res3_norm(res3)
        # Interp1 to Interp4 commute with the 1x1 convolutions, which cost far less before them.
        for conv, level in zip(self.conv1_to_4, levels, strict=True):
            fused = fused + functional.interpolate(conv(level), res3.shape[2:], mode="bilinear")
        shared = self.conv5_and_6(fused)
        return (torch.cat([self.foreground(shared), self.background(shared)], 1),)

    def build_example_inputs(self) -> dict[str, Tensor]:
        """Return inputs for tracing, by name."""
        return {"images": torch.zeros(1, 320, 320, 3, dtype=torch.uint8)}
