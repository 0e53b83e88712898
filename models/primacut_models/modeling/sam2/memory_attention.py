"""Conditions a frame's features on SAM 2.1's memory of an object."""

import re
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from primacut_models.modeling.attention import compute_attention
from primacut_models.modeling.dinov2 import flatten_grid
from primacut_models.modeling.sam2.layers import FEATURE_DIM, AttentionProjections, Sam2Program
from primacut_models.modeling.sam2.memory_encoder import MEMORY_DIM

MEMORY_SLOT_COUNT = 7
MAX_POINTER_DISTANCE = 15
MAX_WAVELENGTH = 10000

type Rotation = tuple[Tensor, Tensor]


class MemoryAttentionLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = AttentionProjections()
        self.cross_attn_image = AttentionProjections(key_dim=MEMORY_DIM)
        self.linear1, self.linear2 = nn.Linear(FEATURE_DIM, 2048), nn.Linear(2048, FEATURE_DIM)
        self.layer_norm1, self.layer_norm2, self.layer_norm3 = (
            nn.LayerNorm(FEATURE_DIM) for _ in range(3)
        )

    def forward(
        self, tokens: Tensor, frames: Tensor, pointers: Tensor, values: Tensor, rotation: Rotation
    ) -> Tensor:
        """`frames` and `pointers` include their positions; `values` is both, without them."""
        attention, normalized = self.self_attn, self.layer_norm1(tokens)
        queries, keys = (
            _rotate_channels(project(normalized), rotation)
            for project in (attention.q_proj, attention.k_proj)
        )
        attended = compute_attention(queries, keys, attention.v_proj(normalized), head_count=1)
        tokens = tokens + attention.o_proj(attended)

        attention = self.cross_attn_image
        queries = _rotate_channels(attention.q_proj(self.layer_norm2(tokens)), rotation)
        keys = _rotate_channels(attention.k_proj(frames), rotation).flatten(0, 1)
        keys = torch.cat([keys, attention.k_proj(pointers).flatten(0, 1)])
        # Projecting the values last gives the same result from a quarter of the channels.
        attended = compute_attention(queries, keys[None], values[None], head_count=1)
        tokens = tokens + attention.o_proj(attention.v_proj(attended))
        return tokens + self.linear2(self.linear1(self.layer_norm3(tokens)).relu())


class MemoryAttention(Sam2Program):
    checkpoint_prefixes = ("memory_attention.", "prompt_encoder.")

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(MemoryAttentionLayer() for _ in range(4))
        self.layer_norm = nn.LayerNorm(FEATURE_DIM)
        self.memory_temporal_positional_encoding = nn.Parameter(
            torch.zeros(MEMORY_SLOT_COUNT, 1, 1, MEMORY_DIM)
        )
        self.temporal_positional_encoding_projection_layer = nn.Linear(FEATURE_DIM, MEMORY_DIM)
        self.no_object_pointer = nn.Parameter(torch.zeros(1, FEATURE_DIM))
        self.no_mask_embed = nn.Embedding(1, FEATURE_DIM)

    def load_pretrained(self, pretrained: Mapping[str, Tensor]) -> Self:
        """Reorder the rotated channels from adjacent pairs to two halves."""
        reordered = {
            name: torch.cat([tensor[::2], tensor[1::2]])
            for name, tensor in pretrained.items()
            if re.match(r"memory_attention.*[qk]_proj", name)
        }
        return super().load_pretrained({**pretrained, **reordered})

    def forward(
        self,
        features: Tensor,
        memories: Tensor,
        memory_distances: Tensor,
        pointers: Tensor,
        pointer_distances: Tensor,
    ) -> tuple[Tensor]:
        """Return `features`, (1, FEATURE_DIM, G, G), conditioned for the mask decoder.

        Args:
            memories: (count, MEMORY_DIM, G, G).
            memory_distances: In frames: 1 to 6, or 0 for a prompted frame.
            pointers: (count, FEATURE_DIM). A row of zeros means that the object was not visible.
        """
        dtype = features.dtype
        steps = torch.arange(features.shape[2], dtype=torch.float32, device=features.device)
        angles = _spread_over_grid(steps[:, None] * _list_frequencies(FEATURE_DIM // 4, steps))
        rotation = angles.cos().to(dtype), angles.sin().to(dtype)

        frames = flatten_grid(memories.to(dtype))
        times = self.memory_temporal_positional_encoding[memory_distances - 1][:, 0]
        frame_keys = frames + (_embed_grid(steps, MEMORY_DIM).to(dtype) + times)
        is_absent = pointers.abs().sum(1, keepdim=True) == 0
        pointers = torch.where(is_absent, self.no_object_pointer, pointers.to(dtype))
        pointers = pointers.reshape(-1, FEATURE_DIM // MEMORY_DIM, MEMORY_DIM)
        pointer_keys = pointers + self._embed_distances(pointer_distances, dtype)[:, None]
        values = torch.cat([frames.flatten(0, 1), pointers.flatten(0, 1)])

        tokens = flatten_grid(features) + 0.1 * _embed_grid(steps, FEATURE_DIM).to(dtype)
        for layer in self.layers:
            tokens = layer(tokens, frame_keys, pointer_keys, values, rotation)
        return ((self.layer_norm(tokens) + self.no_mask_embed.weight).mT.reshape_as(features),)

    def _embed_distances(self, distances: Tensor, dtype: torch.dtype) -> Tensor:
        frequencies = _list_frequencies(FEATURE_DIM // 4, distances).repeat_interleave(2)
        angles = distances[:, None] / MAX_POINTER_DISTANCE * frequencies
        embedding = torch.cat([angles.sin(), angles.cos()], 1).to(dtype)
        return self.temporal_positional_encoding_projection_layer(embedding)


def _list_frequencies(count: int, like: Tensor) -> Tensor:
    return MAX_WAVELENGTH ** (torch.arange(count, device=like.device) / -count)


def _spread_over_grid(axis: Tensor) -> Tensor:
    """Turn (G, channels) into (G * G, 2 * channels): each token's column, then its row."""
    columns = axis.expand(axis.shape[0], -1, -1)
    return torch.cat([columns, columns.transpose(0, 1)], 2).flatten(0, 1)


def _embed_grid(steps: Tensor, dim: int) -> Tensor:
    """Return sinusoidal positions, (G * G, dim): each token's row, then its column."""
    fractions = (steps[:, None] + 1) / steps.shape[0]
    angles = 2 * torch.pi * fractions * _list_frequencies(dim // 4, steps)
    axis = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    return _spread_over_grid(axis).roll(dim // 2, 1)


def _rotate_channels(tokens: Tensor, rotation: Rotation) -> Tensor:
    (real, imaginary), (cosine, sine) = tokens.chunk(2, 2), rotation
    return torch.cat([real * cosine - imaginary * sine, real * sine + imaginary * cosine], 2)
