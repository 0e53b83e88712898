"""The hyperparameters of `csnet-paper`. The defaults are the paper's."""

from dataclasses import dataclass, field

from primacut_models.ops import nrf
from primacut_models.tracking.config import TrackingConfig
from primacut_models.weights import list_network_digests

ALGORITHM_VERSION = 1
NETWORK_NAME = "csnet_paper"


@dataclass(frozen=True)
class CSNetPaperConfig:
    input_sizes: tuple[int, ...] = (320,)
    """Sides of square network inputs, whose outputs are averaged; every second one is flipped."""
    use_background_branch: bool = True
    """If False, importance is foregroundness alone."""
    working_pixel_count: int = 400 * 224
    superpixel_size: int = 9
    reference_offsets: tuple[int, ...] = (-6, -3, 3, 6)
    """T_u of section 4.1: u ± dk and u ± 2dk, with dk = 3. At most `OVERLAP_FRAME_COUNT`."""
    k0: int = nrf.K0
    lambda_c: float = nrf.LAMBDA_C
    threshold_ratio: float = nrf.THRESHOLD_RATIO
    sample_interval_seconds: float = 0.3
    tracking: TrackingConfig = field(default_factory=TrackingConfig)


PRESETS = {
    "fast": CSNetPaperConfig(input_sizes=(224,)),
    "standard": CSNetPaperConfig(),
    # The paper's multi-test.
    "best": CSNetPaperConfig(input_sizes=(320, 384, 448), reference_offsets=(-6, -4, -2, 2, 4, 6)),
}
ABLATIONS = {
    "foreground-alone": CSNetPaperConfig(reference_offsets=(), use_background_branch=False),
    "without-nrf": CSNetPaperConfig(reference_offsets=()),
}


def list_weight_digests() -> list[str]:
    return list_network_digests(NETWORK_NAME)
