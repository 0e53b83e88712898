"""The confidence of one object's mask: an estimate of its IoU with the ground truth."""

from primacut_models.methods.csnet.artifacts import PlannedObject
from primacut_models.methods.csnet.roi_predictor import MaskStatistics

# The area may differ from that in the adjacent sampled frames by this ratio at no cost.
TOLERATED_AREA_RATIO = 0.75
# The memory's expectation is as coarse as a patch, so some of it is always outside the mask.
TOLERATED_MISSING_FRACTION = 0.05
# Fitted to J on DAVIS 2017 train.
ERROR_EXPONENT = 2.35
SALIENCY_EXPONENT = 0.7


def estimate_confidence(statistics: MaskStatistics, area: float, planned: PlannedObject) -> float:
    """It falls if pixels are doubtful, a part is gone, or `area` (of the frame) jumps.

    It falls too if something else is salient, since the choice of object may then be wrong.
    """
    smaller, larger = sorted((area, planned.expected_area))
    area_agreement = min(smaller / (larger + 1e-9) / TOLERATED_AREA_RATIO, 1)
    completeness = 1 - max(statistics.missing_fraction - TOLERATED_MISSING_FRACTION, 0)
    certainty = (1 + statistics.expected_error) ** -ERROR_EXPONENT
    return certainty * completeness * area_agreement * planned.saliency_fraction**SALIENCY_EXPONENT
