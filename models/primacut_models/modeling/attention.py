"""Attention, in the form that each device runs fastest."""

from torch import Tensor
from torch.nn import functional


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor, head_count: int) -> Tensor:
    """Take (batch, tokens, heads * channels), and return that for each query token."""
    shape = *queries.shape[:2], values.shape[2]
    if shape[0] == 1 and not queries.is_cuda:
        # With no batch dimension, ONNX Runtime multiplies the heads without copying them.
        queries, keys, values = (each.squeeze(0) for each in (queries, keys, values))
    queries, keys, values = (_split_heads(each, head_count) for each in (queries, keys, values))
    if queries.is_cuda:
        attended = functional.scaled_dot_product_attention(queries, keys, values)
    else:
        # At a few hundred tokens, a CPU runs this faster than the fused kernel.
        attended = (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1) @ values
    return attended.transpose(-3, -2).reshape(shape)


def _split_heads(tokens: Tensor, head_count: int) -> Tensor:
    """Turn (..., tokens, heads * channels) into (..., heads, tokens, channels)."""
    return tokens.reshape(*tokens.shape[:-1], head_count, -1).transpose(-3, -2)
