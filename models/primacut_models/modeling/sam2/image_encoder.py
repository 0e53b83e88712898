"""SAM 2.1's backbone, Hiera, and its feature pyramid."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.attention import compute_attention
from primacut_models.modeling.dinov2 import IMAGENET_MEAN, IMAGENET_STD
from primacut_models.modeling.sam2.layers import FEATURE_DIM, Mlp, Sam2Program

HEAD_DIM = 96
BLOCK_DIMS = (96, 192, 192, *[384] * 7, 768, 768)
GLOBAL_BLOCK_INDICES = (5, 7, 9)
# The first four blocks attend within tiles of this many pixels along a side.
TILE_SIZE = 32
POSITION_GRID_SIZE = 7


class HieraBlock(nn.Module):
    """Attention within each window. A block that doubles the channels halves the resolution."""

    def __init__(self, in_dim: int, dim: int) -> None:
        super().__init__()
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(d, eps=1e-6) for d in (in_dim, dim))
        self.attn = nn.ModuleDict({"qkv": nn.Linear(in_dim, 3 * dim), "proj": nn.Linear(dim, dim)})
        self.mlp = Mlp(dim, 4 * dim, dim, activation=functional.gelu)
        self.proj = None if in_dim == dim else nn.Linear(in_dim, dim)

    def forward(self, windows: Tensor, is_inside: Tensor | None = None) -> Tensor:
        """`windows` is (count, size, size, channels), and `is_inside` is 0 on their padding."""
        normalized = self.layer_norm1(windows)
        if is_inside is not None:
            normalized = normalized * is_inside
        queries, keys, values = self.attn["qkv"](normalized).chunk(3, 3)
        if self.proj is not None:
            windows, queries = _pool_windows(self.proj(normalized)), _pool_windows(queries)
        attended = compute_attention(
            queries.flatten(1, 2),
            keys.flatten(1, 2),
            values.flatten(1, 2),
            queries.shape[3] // HEAD_DIM,
        )
        windows = windows + self.attn["proj"](attended.reshape_as(windows))
        return windows + self.mlp(self.layer_norm2(windows))


class ImageEncoder(Sam2Program):
    checkpoint_prefixes = ("vision_encoder.backbone.", "prompt_encoder.")

    def __init__(self) -> None:
        super().__init__()
        dim = BLOCK_DIMS[0]
        self.mean = nn.Buffer(255 * IMAGENET_MEAN, persistent=False)
        self.std = nn.Buffer(255 * IMAGENET_STD, persistent=False)
        self.patch_embed = nn.ModuleDict({"projection": nn.Conv2d(3, dim, 7, 4, 3)})
        self.pos_embed = nn.Parameter(torch.zeros(1, dim, POSITION_GRID_SIZE, POSITION_GRID_SIZE))
        self.pos_embed_window = nn.Parameter(torch.zeros(1, dim, TILE_SIZE // 4, TILE_SIZE // 4))
        self.blocks = nn.ModuleList(HieraBlock(*pair) for pair in pairwise((dim, *BLOCK_DIMS)))
        # For the strides 4, 8, 16 and 32.
        self.projections = nn.ModuleList(
            nn.Linear(dim * 2**level, count)
            for level, count in enumerate((32, 64, FEATURE_DIM, FEATURE_DIM))
        )
        self.no_memory_embedding = nn.Parameter(torch.zeros(1, 1, FEATURE_DIM))
        self.no_mask_embed = nn.Embedding(1, FEATURE_DIM)

    def load_pretrained(self, pretrained: Mapping[str, Tensor]) -> Self:
        """Fold each level's 1 x 1 convolutions into one projection."""
        state = dict(pretrained)
        for level in range(len(self.projections)):
            name = f"vision_encoder.neck.convs.{3 - level}"
            weight, bias = pretrained[f"{name}.weight"].flatten(1), pretrained[f"{name}.bias"]
            if level < 2:
                name = f"mask_decoder.conv_s{level}"
                matrix = pretrained[f"{name}.weight"].flatten(1)
                weight, bias = matrix @ weight, matrix @ bias + pretrained[f"{name}.bias"]
            state |= {f"projections.{level}.weight": weight, f"projections.{level}.bias": bias}
        return super().load_pretrained(state)

    def forward(
        self, images: Tensor, window_indices: Tensor, token_indices: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the fields of `ImageFeatures`, for RGB bytes, (1, S, S, 3).

        The indices come from `build_window_indices`.
        """

        def join_tiles(tiles: Tensor) -> Tensor:
            count, side = images.shape[1] // TILE_SIZE, tiles.shape[1]
            grid = tiles.reshape(count, count, side, -1).transpose(1, 2)
            return grid.reshape(1, count * side, count * side, tiles.shape[3])

        def join_windows(windows: Tensor) -> Tensor:
            return windows.flatten(0, 2)[token_indices][None]

        def split_windows(grid: Tensor) -> Tensor:
            return grid.flatten(0, 2)[window_indices]

        stride_4 = self.blocks[0](self._embed_tiles(images))
        stride_8 = self.blocks[2](self.blocks[1](stride_4))
        stride_16 = join_tiles(self.blocks[3](stride_8))
        is_inside = (window_indices >= 0).to(stride_16.dtype)[..., None]
        for index in range(4, 10):
            if index in GLOBAL_BLOCK_INDICES:
                stride_16 = self.blocks[index](stride_16)
            else:
                stride_16 = join_windows(self.blocks[index](split_windows(stride_16), is_inside))
        stride_32 = self.blocks[10](split_windows(stride_16), is_inside)
        stride_32 = self.blocks[11](stride_32, _pool_windows(is_inside))

        coarse = self.projections[3](stride_32).permute(0, 3, 1, 2)
        coarse = functional.interpolate(coarse, scale_factor=2.0).permute(0, 2, 3, 1)
        features = self.projections[2](stride_16) + join_windows(coarse)
        maps = (
            join_tiles(self.projections[0](stride_4)),
            join_tiles(self.projections[1](stride_8)),
            features,
            features + (self.no_memory_embedding + self.no_mask_embed.weight),
        )
        return tuple(each.permute(0, 3, 1, 2) for each in maps)

    def _embed_tiles(self, images: Tensor) -> Tensor:
        """Return (tiles, 8, 8, channels)."""
        count, side = images.shape[1] // TILE_SIZE, TILE_SIZE // 4
        maps = self.patch_embed["projection"]((images.permute(0, 3, 1, 2) - self.mean) / self.std)
        # Bicubic resizing as two matrix products, which is several times faster.
        basis = torch.eye(POSITION_GRID_SIZE, dtype=maps.dtype, device=maps.device)[None, None]
        weights = functional.interpolate(basis, (count * side, POSITION_GRID_SIZE), mode="bicubic")
        maps = maps + weights @ (self.pos_embed @ weights.mT)
        tiles = maps.reshape(BLOCK_DIMS[0], count, side, count, side).permute(1, 3, 2, 4, 0)
        return tiles.flatten(0, 1) + self.pos_embed_window.permute(0, 2, 3, 1)


def _pool_windows(windows: Tensor) -> Tensor:
    rows = torch.maximum(windows[:, ::2], windows[:, 1::2])
    return torch.maximum(rows[:, :, ::2], rows[:, :, 1::2])
