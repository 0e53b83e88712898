"""The layers that SAM 2.1's programs share."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Self

from torch import Tensor, nn
from torch.nn import functional

FEATURE_DIM = 256


class Sam2Program(nn.Module):
    checkpoint_prefixes: ClassVar[tuple[str, ...]]
    """Where the checkpoint holds this program's tensors."""

    def load_pretrained(self, pretrained: Mapping[str, Tensor]) -> Self:
        """Load this program's part of `facebook/sam2.1-hiera-tiny`."""
        state = dict(pretrained)
        for prefix in self.checkpoint_prefixes:
            state |= {name.removeprefix(prefix): tensor for name, tensor in pretrained.items()}
        self.load_state_dict({name: state[name] for name in self.state_dict()})
        return self


class Mlp(nn.Module):
    def __init__(
        self, *dims: int, activation: Callable[[Tensor], Tensor] = functional.relu
    ) -> None:
        """`dims` are the sizes of the input, each hidden layer and the output."""
        super().__init__()
        self.proj_in, self.proj_out = nn.Linear(dims[0], dims[1]), nn.Linear(dims[-2], dims[-1])
        self.layers = nn.ModuleList(nn.Linear(dim, dim) for dim in dims[2:-1])
        self._activation = activation

    def forward(self, tokens: Tensor) -> Tensor:
        for layer in (self.proj_in, *self.layers):
            tokens = self._activation(layer(tokens))
        return self.proj_out(tokens)


class AttentionProjections(nn.Module):
    def __init__(self, inner_dim: int = FEATURE_DIM, key_dim: int = FEATURE_DIM) -> None:
        super().__init__()
        self.q_proj = nn.Linear(FEATURE_DIM, inner_dim)
        self.k_proj, self.v_proj = nn.Linear(key_dim, inner_dim), nn.Linear(key_dim, inner_dim)
        self.o_proj = nn.Linear(inner_dim, FEATURE_DIM)


class ChannelNorm(nn.LayerNorm):
    """A layer norm of (batch, channels, height, width)."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count, eps=1e-6)

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
