"""Reading an object's memory: what each patch matches in other frames of the shot."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from primacut_models.ops.network_inputs import AUTOMATIC_ENTRY, CELLS_PER_PATCH, EMPTY_ENTRY

# For each of three weightings of the entries: the matched cells, and three similarities.
READOUT_DIM = 3 * (CELLS_PER_PATCH**2 + 3) + 2
# Large enough to zero a softmax, and small enough for half precision.
MASKED_LOGIT = -1000.0


class Memory(NamedTuple):
    """A batch dimension of 1 is shared by all queries."""

    keys: Tensor
    """(batch, entries, patches, KEY_DIM), at unit length."""
    masks: Tensor
    """(batch, entries, patches, CELLS_PER_PATCH ** 2) in [0, 1]."""
    kinds: Tensor
    """(batch, entries): EMPTY_ENTRY, AUTOMATIC_ENTRY or PROMPT_ENTRY, as floats."""


class MemoryMatch(NamedTuple):
    """Each field is (batch, patches), and 0 for an empty memory."""

    expected: Tensor
    """The fraction of the patch that the entries expect to be the object."""
    similarity: Tensor
    """The cosine to the object's most similar patches."""
    margin: Tensor
    """In [-2, 2]: how much more similar those are than the background's."""


class MemoryReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.log_patch_sharpness = nn.Parameter(torch.tensor(3.0))
        self.log_entry_sharpness = nn.Parameter(torch.tensor(2.5))

    def forward(self, queries: Tensor, memory: Memory) -> tuple[Tensor, MemoryMatch]:
        """Match `queries`, (batch, patches, KEY_DIM) at unit length, within each entry.

        Returns the readout, (batch, patches, READOUT_DIM), and a summary of it.
        """
        similarity = queries[:, None] @ memory.keys.mT  # (batch, entries, patches, their patches)
        cells = (similarity * self.log_patch_sharpness.exp()).softmax(-1) @ memory.masks
        is_object = (memory.masks.mean(-1) > 0.5)[:, :, None].to(similarity.dtype)
        to_object = (similarity + (is_object - 1)).amax(-1, keepdim=True)
        to_background = (similarity - is_object).amax(-1, keepdim=True)
        margin = (4 * (to_object - to_background)).clamp(-2, 2)
        matches = torch.cat([2 * cells - 1, to_object, to_background, margin], -1)

        kinds = memory.kinds[:, :, None, None]
        is_used, is_prompt = ((kinds > k).to(matches.dtype) for k in (EMPTY_ENTRY, AUTOMATIC_ENTRY))
        affinity = torch.maximum(to_object, to_background) * self.log_entry_sharpness.exp()
        # An equal vote outvotes one wrong entry; the best match follows a change of pose.
        equal = is_used / is_used.sum(1, keepdim=True).clamp(min=1)
        best, best_prompt = (
            (affinity + MASKED_LOGIT * (1 - selected)).softmax(1) * selected
            for selected in (is_used, is_prompt)
        )
        parts = [(weights * matches).sum(1) for weights in (equal, best, best_prompt)]
        readout = torch.cat([*parts, best.sum(1), best_prompt.sum(1)], -1)
        mean = (parts[0] + parts[1]) / 2
        return readout, MemoryMatch((equal * cells).sum(1).mean(-1), mean[..., -3], mean[..., -1])
