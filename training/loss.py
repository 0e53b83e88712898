"""The paper's complementary loss (equations 2 to 5), and the terms that `csnet` adds."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

INTERSECTION_WEIGHT = 0.4
UNION_WEIGHT = 0.4
# The paper leaves both exponents open. An odd power of F + B - 1 has no minimum.
EXPONENT = 2
BOUNDARY_STRIDE = 8


def compute_complementary_loss(logits: Tensor, target: Tensor) -> Tensor:
    """`logits` is (N, 2, H, W), foreground then background; `target` is (N, H, W) in [0, 1]."""
    empirical = cross_entropy(logits[:, 0], target) + cross_entropy(logits[:, 1], 1 - target)  # (2)
    foreground, background = logits.sigmoid().unbind(1)
    intersection = ((foreground * background) ** EXPONENT).mean()  # (4)
    union = ((foreground + background - 1) ** EXPONENT).mean()  # (5)
    return empirical + INTERSECTION_WEIGHT * intersection + UNION_WEIGHT * union  # (1), (3)


def compute_iou(mask: Tensor, target: Tensor) -> Tensor:
    """Return the soft IoU of each sample, (N,), from two (N, H, W) tensors in [0, 1]."""
    intersection = (mask * target).sum((1, 2))
    return (intersection + 16) / ((mask + target).sum((1, 2)) - intersection + 16)


def compute_boundary_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of (N, H, W) logits in the cells that the target's outline crosses."""
    errors = cross_entropy(logits, target, reduction="none")
    errors, coverage = functional.avg_pool2d(torch.stack([errors, target]), BOUNDARY_STRIDE)
    is_boundary = (coverage > 0.02) & (coverage < 0.98)
    return (errors * is_boundary).sum() / is_boundary.sum().clamp(min=1)
