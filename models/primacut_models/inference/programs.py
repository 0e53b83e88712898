"""The tensor code that a backend runs: directly on CUDA, and exported to ONNX for a CPU.

Nothing here returns to the host or branches on a tensor's value.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

from primacut_models.inference.backend import PROGRAM_NETWORKS
from primacut_models.inference.export_signature import ExportSignature
from primacut_models.inference.networks import load_network
from primacut_models.inference.sam2_programs import SAM2_PROGRAM_CLASSES, build_sam2_signature
from primacut_models.modeling.csnet import CSNet
from primacut_models.modeling.mask_decoder import resize_bilinear
from primacut_models.modeling.object_memory import Memory
from primacut_models.modeling.temporal_fusion import MATCH_STRIDE, THUMBNAIL_STRIDE, TemporalFusion
from primacut_models.ops.network_inputs import CELLS_PER_PATCH, GUIDANCE_CHANNEL_COUNT, KEY_DIM
from primacut_models.weights import BACKBONE_WEIGHTS, locate_bundled_weights


class CSNetProgram(nn.Module):
    def __init__(self, network: CSNet) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, images: Tensor, guidance: Tensor, keys: Tensor, masks: Tensor, kinds: Tensor
    ) -> tuple[Tensor, ...]:
        """Segment a batch of images. `CSNet` and `Memory` give the inputs' shapes.

        Returns:
            The fields of `NetworkOutput`.
        """
        grid = guidance.shape[1] // CELLS_PER_PATCH, guidance.shape[2] // CELLS_PER_PATCH
        encoding = self.network.encode(images, grid)
        dtype = encoding.keys.dtype
        memory = Memory(keys.to(dtype), masks.to(dtype), kinds.to(dtype))
        output = self.network.decode(encoding, guidance, memory)
        match = torch.unflatten(torch.stack(list(output.match), 1), 2, grid)
        expected, similarity, margin = resize_bilinear(match, output.logits.shape[2:]).unbind(1)
        logits = (output.logits[:, 0] - output.logits[:, 1]) / 2

        mask, expected = (logits > 0).float(), (2 * expected.float() - 1).relu()
        statistics = [
            output.iou_logits.float().sigmoid(),
            (-logits.float().abs()).sigmoid().sum((1, 2)) / (mask.sum((1, 2)) + 1),
            (expected * (1 - mask)).sum((1, 2)) / (expected.sum((1, 2)) + 1),
            *(edge.mean(1) for edge in (mask[:, :, 0], mask[:, 0], mask[:, :, -1], mask[:, -1])),
        ]
        affinity = (similarity + margin / 4 + 1) / 2.5
        stride = 2 * THUMBNAIL_STRIDE
        kernel = encoding.images.new_full((1, 3, stride, stride), 1 / (3 * stride**2))
        thumbnails = functional.conv2d(encoding.images, kernel, stride=stride)
        return logits, affinity, thumbnails, encoding.keys, torch.stack(statistics, 1)


def build_program(name: str, backbone_directory: Path | None) -> nn.Module:
    """Build a program with its weights, in float32 on the CPU."""
    network_name = PROGRAM_NETWORKS[name]
    if network_name is None:
        return TemporalFusion().eval()
    backbone_path = BACKBONE_WEIGHTS[network_name].locate(backbone_directory)
    if name in SAM2_PROGRAM_CLASSES:
        return SAM2_PROGRAM_CLASSES[name]().load_pretrained(load_file(backbone_path)).eval()
    network = load_network(network_name, backbone_path, locate_bundled_weights(network_name))
    if isinstance(network, CSNet):
        return CSNetProgram(network).eval()
    return network


def build_export_signature(name: str) -> ExportSignature:
    """Return inputs for tracing one sample."""
    if name in SAM2_PROGRAM_CLASSES:
        return build_sam2_signature(name)
    if name == "csnet_paper":
        images = torch.zeros(1, 320, 384, 3, dtype=torch.uint8)
        return ExportSignature((images,), ({1: Dim.DYNAMIC, 2: Dim.DYNAMIC},))
    if name == "temporal_fusion":
        cell_count, stride = Dim("cell_count", min=4), MATCH_STRIDE
        side, thumbnail_side = THUMBNAIL_STRIDE * stride * cell_count, stride * cell_count
        example = torch.zeros(3, 1, 12 * stride, 12 * stride)
        return ExportSignature(
            (functional.interpolate(example, scale_factor=THUMBNAIL_STRIDE)[:, 0], example),
            ({1: side, 2: side}, {2: thumbnail_side, 3: thumbnail_side}),
        )
    height, width = Dim("height", min=2), Dim("width", min=2)
    entry_count, patch_count, cells = Dim("entry_count"), Dim("patch_count"), CELLS_PER_PATCH
    return ExportSignature(
        (
            torch.zeros(1, 160, 176, 3, dtype=torch.uint8),
            torch.zeros(1, 5 * cells, 7 * cells, GUIDANCE_CHANNEL_COUNT),
            torch.zeros(1, 3, 11, KEY_DIM),
            torch.zeros(1, 3, 11, cells**2),
            torch.ones(1, 3),
        ),
        (
            {1: 8 * height, 2: 8 * width},
            {1: cells * Dim("grid_height", min=2), 2: cells * Dim("grid_width", min=2)},
            {1: entry_count, 2: patch_count},
            {1: entry_count, 2: patch_count},
            {1: entry_count},
        ),
    )
