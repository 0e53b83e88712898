"""SAM 2.1's point embedding and mask decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.attention import compute_attention
from primacut_models.modeling.dinov2 import flatten_grid
from primacut_models.modeling.sam2.layers import (
    FEATURE_DIM,
    AttentionProjections,
    ChannelNorm,
    Mlp,
    Sam2Program,
)

HEAD_COUNT = 8
MASK_COUNT = 4


class DecoderAttention(AttentionProjections):
    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        return self.o_proj(compute_attention(*projected, HEAD_COUNT))


class TwoWayBlock(nn.Module):
    def __init__(self, *, is_first: bool) -> None:
        super().__init__()
        self._is_first = is_first
        self.self_attn = DecoderAttention()
        self.cross_attn_token_to_image = DecoderAttention(FEATURE_DIM // 2)
        self.cross_attn_image_to_token = DecoderAttention(FEATURE_DIM // 2)
        self.mlp = Mlp(FEATURE_DIM, 2048, FEATURE_DIM)
        self.layer_norm1, self.layer_norm2, self.layer_norm3, self.layer_norm4 = (
            nn.LayerNorm(FEATURE_DIM) for _ in range(4)
        )

    def forward(
        self, tokens: Tensor, image: Tensor, prompts: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`prompts` are the initial `tokens`, and serve as their positions."""
        if self._is_first:
            tokens = self.self_attn(tokens, tokens, tokens)
        else:
            tokens = tokens + self.self_attn(tokens + prompts, tokens + prompts, tokens)
        tokens, image_keys = self.layer_norm1(tokens), image + positions
        tokens = tokens + self.cross_attn_token_to_image(tokens + prompts, image_keys, image)
        tokens = self.layer_norm2(tokens)
        tokens = self.layer_norm3(tokens + self.mlp(tokens))
        image = image + self.cross_attn_image_to_token(image_keys, tokens + prompts, tokens)
        return tokens, self.layer_norm4(image)


class MaskDecoder(Sam2Program):
    checkpoint_prefixes = (
        "mask_decoder.",
        "mask_decoder.transformer.",
        "prompt_encoder.",
        "shared_image_embedding.",
    )

    def __init__(self) -> None:
        super().__init__()
        dim = FEATURE_DIM
        self.positional_embedding = nn.Parameter(torch.zeros(2, dim // 2))
        self.point_embed, self.not_a_point_embed = nn.Embedding(4, dim), nn.Embedding(1, dim)
        self.obj_score_token, self.iou_token = nn.Embedding(1, dim), nn.Embedding(1, dim)
        self.mask_tokens = nn.Embedding(MASK_COUNT, dim)
        self.layers = nn.ModuleList(TwoWayBlock(is_first=each) for each in (True, False))
        self.final_attn_token_to_image = DecoderAttention(dim // 2)
        self.layer_norm_final_attn = nn.LayerNorm(dim)
        self.upscale_conv1 = nn.ConvTranspose2d(dim, 64, 2, 2)
        self.upscale_layer_norm = ChannelNorm(64)
        self.upscale_conv2 = nn.ConvTranspose2d(64, 32, 2, 2)
        self.output_hypernetworks_mlps = nn.ModuleList(
            Mlp(dim, dim, dim, 32) for _ in range(MASK_COUNT)
        )
        self.iou_prediction_head, self.pred_obj_score_head, self.object_pointer_proj = (
            Mlp(dim, dim, dim, count) for count in (MASK_COUNT, 1, dim)
        )

    def forward(
        self, stride_4: Tensor, stride_8: Tensor, embedding: Tensor, points: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the fields of `DecoderOutput`, for all MASK_COUNT masks.

        Args:
            embedding: (1, FEATURE_DIM, G, G), conditioned on a memory, on a mask or on neither.
            points: (count, 3): x and y as fractions of the image, and a `PointType`.
        """
        size, point_types = embedding.shape[2], points[:, 2].long()
        centers = (torch.arange(size, device=points.device) + 0.5) / size
        grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), 2)
        positions = self._embed_positions(grid.flatten(0, 1))
        point_tokens = torch.where(
            point_types[:, None] < 0,
            self.not_a_point_embed.weight,
            self._embed_positions(points[:, :2]) + self.point_embed(point_types.clamp(min=0)),
        )
        outputs = (each.weight for each in (self.obj_score_token, self.iou_token, self.mask_tokens))
        tokens = prompts = torch.cat([*outputs, point_tokens])[None]
        image = flatten_grid(embedding)
        for layer in self.layers:
            tokens, image = layer(tokens, image, prompts, positions)
        tokens = tokens + self.final_attn_token_to_image(tokens + prompts, image + positions, image)
        tokens = self.layer_norm_final_attn(tokens)[:, : 2 + MASK_COUNT]
        presence_token, iou_token, mask_tokens = tokens.split([1, 1, MASK_COUNT], 1)

        maps = self.upscale_conv1(image.mT.reshape_as(embedding)) + stride_8
        maps = functional.gelu(self.upscale_layer_norm(maps))
        maps = functional.gelu(self.upscale_conv2(maps) + stride_4)[0]
        pairs = zip(self.output_hypernetworks_mlps, mask_tokens.split(1, 1), strict=True)
        logits = torch.cat([mlp(token) for mlp, token in pairs], 1)[0] @ maps.flatten(1)
        presence = self.pred_obj_score_head(presence_token)[0, 0]
        return (
            logits.reshape(MASK_COUNT, *maps.shape[1:]),
            self.iou_prediction_head(iou_token)[0, 0].sigmoid(),
            self.object_pointer_proj(mask_tokens)[0] * (presence > 0),
            presence.sigmoid(),
        )

    def _embed_positions(self, coordinates: Tensor) -> Tensor:
        angles = 2 * torch.pi * (2 * coordinates - 1) @ self.positional_embedding.float()
        return torch.cat([angles.sin(), angles.cos()], 1).to(self.positional_embedding.dtype)
