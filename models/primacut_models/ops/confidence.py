"""Probabilities, and estimates of a mask's IoU with the ground truth."""

import numpy as np


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Unlike `exp`, `tanh` cannot overflow. SciPy's `expit` takes 0.4 s to import."""
    return (1 + np.tanh(logits / 2)) / 2


def compute_expected_iou(probability: np.ndarray, mask: np.ndarray) -> float:
    """Return the IoU of a bool `mask`, if each element is foreground with its `probability`."""
    if not mask.any():
        return 1 - float(probability.max())
    return float(probability[mask].sum() / (mask.sum() + probability[~mask].sum()))
