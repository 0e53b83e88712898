"""What differs between the training of the two networks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from primacut_models.modeling.csnet import CSNet
from primacut_models.modeling.mask_decoder import resize_bilinear
from primacut_models.modeling.object_memory import Memory
from primacut_models.ops.network_inputs import CELLS_PER_PATCH
from training.batches import VIEW_COUNT, CSNetBatches, PaperBatches, SeededBatches
from training.loss import compute_boundary_loss, compute_complementary_loss, compute_iou


class TrainingConfig(NamedTuple):
    batches: type[SeededBatches[Any]]
    compute_losses: Callable[..., dict[str, Tensor]]
    """Takes the network, then a batch's fields."""
    step_count: int
    batch_size: int
    fixed_statistics_fraction: float
    """The fraction of the run after which batch norms use the statistics that inference will."""
    warmup_step_count: int


def compute_csnet_losses(
    network: CSNet,
    images: Tensor,
    targets: Tensor,
    guidance: Tensor,
    memory_masks: Tensor,
    memory_kinds: Tensor,
) -> dict[str, Tensor]:
    """Compute the named losses of a `Batch`."""

    def share_among_views(entries: Tensor) -> Tensor:
        return torch.unflatten(entries, 0, (-1, VIEW_COUNT)).repeat_interleave(VIEW_COUNT, 0)

    grid = guidance.shape[1] // CELLS_PER_PATCH, guidance.shape[2] // CELLS_PER_PATCH
    encoding = network.encode(images, grid)
    memory = Memory(share_among_views(encoding.keys), share_among_views(memory_masks), memory_kinds)
    output = network.decode(encoding, guidance, memory)

    target = targets / 255
    logits = resize_bilinear(output.logits.float(), target.shape[1:])
    difference = (logits[:, 0] - logits[:, 1]) / 2
    with torch.no_grad():
        iou = compute_iou((difference > 0).float(), (target > 0.5).float())
        patch_target = functional.adaptive_avg_pool2d(target, grid).flatten(1)
    has_memory = memory_kinds.any(1, keepdim=True)
    return {
        "complementary": compute_complementary_loss(logits, target),
        # Weighs a small object as much as a large one.
        "iou": 1 - compute_iou(difference.sigmoid(), target).mean(),
        "boundary": 0.5 * compute_boundary_loss(difference, target),
        "confidence": 0.3 * functional.binary_cross_entropy_with_logits(output.iou_logits, iou),
        # Teaches the keys to match before the later blocks have learned to use the readout.
        "matching": ((output.match.expected.float() - patch_target) ** 2 * has_memory).mean(),
    }


def compute_paper_losses(network: Any, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Compute the loss of a batch from `PaperBatches`."""
    (logits,) = network(images)
    return {"complementary": compute_complementary_loss(logits.float(), targets / 255)}


RECIPES = {
    # A batch holds one kind of input, so it keeps the statistics that it starts with.
    "csnet": TrainingConfig(CSNetBatches, compute_csnet_losses, 5000, 8, 0.0, 100),
    "csnet_paper": TrainingConfig(PaperBatches, compute_paper_losses, 1500, 8, 0.85, 100),
}
