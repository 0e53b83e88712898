"""J and F as DAVIS defines them; mAP, mAR and Fβ as the CSNet paper does."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

BOUNDARY_TOLERANCE = 0.008  # A fraction of the frame's diagonal.
BETA_SQUARED = 0.3
Scores = dict[str, float]


def compute_iou(ground_truth: np.ndarray, mask: np.ndarray) -> float:
    """Region similarity J of two (height, width) bool arrays; 1 if both are empty."""
    return _compute_area_ratio(ground_truth & mask, ground_truth | mask)


def compute_boundary_f(ground_truth: np.ndarray, mask: np.ndarray) -> float:
    """Contour accuracy F of two (height, width) bool arrays."""
    radius = math.ceil(BOUNDARY_TOLERANCE * math.hypot(*ground_truth.shape))
    squared_offsets = np.arange(-radius, radius + 1) ** 2
    kernel = (squared_offsets[:, None] + squared_offsets <= radius**2).view(np.uint8)
    boundaries = _find_boundary(ground_truth), _find_boundary(mask)
    recall, precision = (
        _compute_area_ratio(
            boundary & cv2.dilate(other.view(np.uint8), kernel).view(bool), boundary
        )
        for boundary, other in (boundaries, boundaries[::-1])
    )
    return _compute_f_measure(precision, recall, 1)


def score_clip(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Scores:
    """Average the metrics over (ground truth, mask) pairs of (height, width) bool arrays."""
    frame_scores = [
        {
            "J": compute_iou(ground_truth, mask),
            "F": compute_boundary_f(ground_truth, mask),
            "mAP": _compute_area_ratio(ground_truth & mask, mask)
            if mask.any()
            else float(not ground_truth.any()),
            "mAR": _compute_area_ratio(ground_truth & mask, ground_truth),
        }
        for ground_truth, mask in pairs
    ]
    return average_scores(frame_scores)


def average_scores(scores: Sequence[Scores]) -> Scores:
    """The mean of each metric, with J&F and Fβ computed from the means."""
    mean = {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}
    return mean | {
        "J&F": (mean["J"] + mean["F"]) / 2,
        "Fbeta": _compute_f_measure(mean["mAP"], mean["mAR"], BETA_SQUARED),
    }


def format_score_table(rows: Sequence[tuple[str, Scores]]) -> str:
    """One line for each named row, and one column for each metric."""
    name_width, columns = max(len(name) for name, _ in rows), list(rows[0][1])
    lines = [" " * name_width + "".join(f"{column:>9}" for column in columns)]
    for name, scores in rows:
        cells = "".join(f"{scores[column]:9.3f}" for column in columns)
        lines.append(f"{name:{name_width}}{cells}")
    return "\n".join(lines)


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    """Pixels that differ from their right, lower or lower-right neighbor."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])


def _compute_area_ratio(numerator: np.ndarray, denominator: np.ndarray) -> float:
    pixel_count = np.count_nonzero(denominator)
    return float(np.count_nonzero(numerator) / pixel_count) if pixel_count else 1.0


def _compute_f_measure(precision: float, recall: float, beta_squared: float) -> float:
    denominator = beta_squared * precision + recall
    return (1 + beta_squared) * precision * recall / denominator if denominator else 0.0
