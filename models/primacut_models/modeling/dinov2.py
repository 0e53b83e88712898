"""The backbone of `csnet`: DINOv2-small, adapted to 16-pixel patches."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from primacut_models.modeling.attention import compute_attention

EMBED_DIM = 384
NUM_HEADS = 6
DEPTH = 12
PATCH_SIZE = 16
PRETRAINED_PATCH_SIZE = 14
PRETRAINED_GRID_SIZE = 37
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)


class TransformerBlock(nn.Module):
    """A pre-norm transformer block. DINOv2's layer scales are folded into its projections."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(EMBED_DIM, eps=1e-6)
        self.qkv = nn.Linear(EMBED_DIM, 3 * EMBED_DIM)
        self.attention_out = nn.Linear(EMBED_DIM, EMBED_DIM)
        self.mlp_norm = nn.LayerNorm(EMBED_DIM, eps=1e-6)
        self.mlp_in = nn.Linear(EMBED_DIM, 4 * EMBED_DIM)
        self.mlp_out = nn.Linear(4 * EMBED_DIM, EMBED_DIM)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform (batch, tokens, EMBED_DIM) to the same shape."""
        normalized = self.attention_norm(tokens)
        # On a CPU, three products are faster than one whose result is then split.
        parts = (slice(start, start + EMBED_DIM) for start in range(0, 3 * EMBED_DIM, EMBED_DIM))
        queries, keys, values = (
            functional.linear(normalized, self.qkv.weight[part], self.qkv.bias[part])
            for part in parts
        )
        tokens = tokens + self.attention_out(compute_attention(queries, keys, values, NUM_HEADS))
        return tokens + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(tokens))))


class Dinov2Backbone(nn.Module):
    """The caller runs `blocks` itself, to read features and add inputs between them."""

    def __init__(self) -> None:
        super().__init__()
        self.patch_projection = nn.Linear(3 * PATCH_SIZE**2, EMBED_DIM)
        self.class_token = nn.Parameter(torch.zeros(1, 1, EMBED_DIM))
        self.positions = nn.Parameter(
            torch.zeros(1, EMBED_DIM, PRETRAINED_GRID_SIZE, PRETRAINED_GRID_SIZE)
        )
        self.blocks = nn.ModuleList(TransformerBlock() for _ in range(DEPTH))

    def embed_patches(self, images: Tensor) -> Tensor:
        """Turn RGB in [-1, 1], (batch, 3, height, width), into (batch, 1 + patches, EMBED_DIM).

        The first token is the class token. Both sides are multiples of PATCH_SIZE.
        """
        rows, columns = (side // PATCH_SIZE for side in images.shape[2:])
        patches = images.reshape(len(images), 3, rows, PATCH_SIZE, columns, PATCH_SIZE)
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        positions = functional.interpolate(self.positions, (rows, columns), mode="bilinear")
        tokens = self.patch_projection(patches)
        class_tokens = self.class_token.to(tokens.dtype).expand(tokens.shape[0], -1, -1)
        return torch.cat([class_tokens, tokens + flatten_grid(positions).to(tokens.dtype)], 1)

    def load_pretrained(self, pretrained: Mapping[str, Tensor]) -> None:
        """Load the state dict of `facebook/dinov2-small`."""
        positions = pretrained["embeddings.position_embeddings"]
        state = {
            "class_token": pretrained["embeddings.cls_token"] + positions[:, :1],
            "positions": positions[:, 1:].mT.reshape(self.positions.shape),
            **_convert_patch_projection(pretrained),
        }
        for index in range(DEPTH):
            block = _convert_block(pretrained, f"encoder.layer.{index}")
            state |= {f"blocks.{index}.{name}": tensor for name, tensor in block.items()}
        self.load_state_dict(state)


def flatten_grid(grid: Tensor) -> Tensor:
    """Turn (batch, channels, height, width) into (batch, height * width, channels)."""
    return grid.flatten(2).transpose(1, 2)


def _convert_patch_projection(pretrained: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Fold the 16-to-14 pixel resize and ImageNet's normalization into the projection."""
    kernel = pretrained["embeddings.patch_embeddings.projection.weight"] / IMAGENET_STD
    bias = pretrained["embeddings.patch_embeddings.projection.bias"]
    basis = torch.eye(PATCH_SIZE**2).view(-1, 1, PATCH_SIZE, PATCH_SIZE)
    resize = functional.interpolate(basis, PRETRAINED_PATCH_SIZE, mode="bicubic").flatten(1)
    return {
        "patch_projection.weight": (kernel.flatten(2) @ resize.T).flatten(1) / 2,
        "patch_projection.bias": bias + (kernel * (0.5 - IMAGENET_MEAN)).sum((1, 2, 3)),
    }


def _convert_block(pretrained: Mapping[str, Tensor], layer: str) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for kind in ("weight", "bias"):
        attention_scale = pretrained[f"{layer}.layer_scale1.lambda1"]
        mlp_scale = pretrained[f"{layer}.layer_scale2.lambda1"]
        if kind == "weight":
            attention_scale, mlp_scale = attention_scale[:, None], mlp_scale[:, None]
        qkv = [f"{layer}.attention.attention.{part}.{kind}" for part in ("query", "key", "value")]
        attention_out = pretrained[f"{layer}.attention.output.dense.{kind}"]
        state |= {
            f"attention_norm.{kind}": pretrained[f"{layer}.norm1.{kind}"],
            f"qkv.{kind}": torch.cat([pretrained[name] for name in qkv]),
            f"attention_out.{kind}": attention_out * attention_scale,
            f"mlp_norm.{kind}": pretrained[f"{layer}.norm2.{kind}"],
            f"mlp_in.{kind}": pretrained[f"{layer}.mlp.fc1.{kind}"],
            f"mlp_out.{kind}": pretrained[f"{layer}.mlp.fc2.{kind}"] * mlp_scale,
        }
    return state
