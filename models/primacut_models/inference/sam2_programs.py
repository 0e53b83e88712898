"""SAM 2.1's programs, and the inputs that they are exported with."""

import torch
from torch.export import Dim

from primacut_models.inference.export_signature import ExportSignature
from primacut_models.modeling.sam2.image_encoder import TILE_SIZE, ImageEncoder
from primacut_models.modeling.sam2.layers import FEATURE_DIM, Sam2Program
from primacut_models.modeling.sam2.mask_decoder import MaskDecoder
from primacut_models.modeling.sam2.memory_attention import MemoryAttention
from primacut_models.modeling.sam2.memory_encoder import MEMORY_DIM, MemoryEncoder
from primacut_models.ops.network_inputs import build_window_indices

SAM2_PROGRAM_CLASSES: dict[str, type[Sam2Program]] = {
    "sam2_image_encoder": ImageEncoder,
    "sam2_mask_decoder": MaskDecoder,
    "sam2_memory_encoder": MemoryEncoder,
    "sam2_memory_attention": MemoryAttention,
}
EXAMPLE_GRID_SIZE = 18


def build_sam2_signature(name: str) -> ExportSignature:
    size, grid = EXAMPLE_GRID_SIZE, Dim("grid_size", min=2)

    def build_maps(count: int, channel_count: int, scale: int = 1) -> torch.Tensor:
        return torch.zeros(count, channel_count, scale * size, scale * size)

    features, sides = build_maps(1, FEATURE_DIM), {2: grid, 3: grid}
    if name == "sam2_image_encoder":
        tile_count = Dim("tile_count", min=2)
        return ExportSignature(
            (
                torch.zeros(1, 16 * size, 16 * size, 3, dtype=torch.uint8),
                *map(torch.tensor, build_window_indices(size)),
            ),
            (
                dict.fromkeys((1, 2), TILE_SIZE * tile_count),
                {0: Dim("window_count")},
                dict.fromkeys((0, 1), 2 * tile_count),
            ),
            # In int8, these few layers would more than double the features' error.
            float_module_pattern=r"blocks\.[0-3]\.(mlp|proj)|projections",
        )
    if name == "sam2_mask_decoder":
        return ExportSignature(
            (build_maps(1, 32, 4), build_maps(1, 64, 2), features, torch.zeros(5, 3)),
            (*(dict.fromkeys(sides, k * grid) for k in (4, 2)), sides, {0: Dim("point_count")}),
            # Its few tokens decide the mask, and it is cheap.
            float_module_pattern=".",
        )
    if name == "sam2_memory_encoder":
        return ExportSignature(
            (features, build_maps(1, 1, 16)), (sides, dict.fromkeys(sides, 16 * grid))
        )
    memories, pointers = {0: Dim("memory_count")}, {0: Dim("pointer_count")}
    return ExportSignature(
        (
            features,
            build_maps(3, MEMORY_DIM),
            torch.zeros(3, dtype=torch.int64),
            torch.zeros(5, FEATURE_DIM),
            torch.zeros(5, dtype=torch.int64),
        ),
        (sides, memories | sides, memories, pointers, pointers),
    )
