"""Color conversion to SDR BT.709 (ITU-T H.273; ITU-R BT.2100, BT.2087, BT.2408).

Matrices, primaries and transfer characteristics are identified by their H.273 code points.
"""

from functools import cache
from typing import NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import ColorRange

BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 6, 9
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
YCGCO, YDZDX, ICTCP, IPT = 8, 11, 14, 15
XYZ = 10
# Kr and Kb of the matrices that swscale supports.
LUMA_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
}
CHROMA_DERIVED_MATRICES = (12, 13)
# YCgCo-R stores RGB of fewer bits than its planes have.
YCGCO_R_GAINS = {16: 4, 17: 2}
D65, ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
# The xy of red, green, blue and white. Like players, this treats BT.601's primaries as BT.709's.
CHROMATICITIES = {
    BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), D65),
    4: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), ILLUMINANT_C),
    8: ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), ILLUMINANT_C),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), D65),
    XYZ: ((1, 0), (0, 1), (0, 0), (1 / 3, 1 / 3)),
    11: (*P3, (0.314, 0.351)),
    12: (*P3, D65),
}
XYZ_TO_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
BT2020_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
LMS_TO_ICTCP = {
    PQ: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096,
    HLG: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096,
}
REFERENCE_WHITE_NITS = 203
# Relative to reference white: luminance below the knee is kept, and the rest is compressed.
TONE_CURVE_KNEE = 0.6
MAX_HDR_LUMINANCE = 8.0
LUT_SIZE = 2**16
# Converting in bands keeps the float intermediates in the CPU cache.
BAND_PIXELS = 2**15


class ColorFormat(NamedTuple):
    """A frame's color tags, with players' defaults for the missing ones."""

    matrix: int
    primaries: int
    transfer: int
    is_full_range: bool

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        pixel_format = frame.sw_format or frame.format
        matrix, primaries, transfer = frame.colorspace, frame.color_primaries, frame.color_trc
        if matrix == 10:  # BT.2020 constant luminance, approximated by its other variant.
            matrix = BT2020
        if pixel_format.is_rgb or pixel_format.has_palette or len(pixel_format.components) < 3:
            matrix = BT709  # Unused.
        elif not (matrix in LUMA_WEIGHTS or YCGCO <= matrix <= max(YCGCO_R_GAINS)):
            is_hd = frame.width >= 1280 or frame.height > 576
            matrix = BT2020 if transfer in (PQ, HLG) else BT709 if is_hd else BT601
        if primaries == UNSPECIFIED and transfer in (PQ, HLG):
            primaries = BT2020
        is_full_range = frame.color_range == ColorRange.JPEG or "yuvj" in pixel_format.name
        return cls(
            matrix, primaries if primaries in CHROMATICITIES else BT709, transfer, is_full_range
        )

    @property
    def has_swscale_matrix(self) -> bool:
        return self.matrix in LUMA_WEIGHTS

    @property
    def needs_linear_conversion(self) -> bool:
        return (
            self.transfer in (PQ, HLG, LINEAR)
            or self.primaries != BT709
            or self.matrix in (ICTCP, IPT)
        )


@cache
def build_yuv_to_rgb(color: ColorFormat) -> np.ndarray:
    """float32 (3, 4): the affine map from YUV bytes to RGB (for ICtCp, LMS) in 0..255."""
    luma_range, chroma_range, black = (255, 255, 0) if color.is_full_range else (219, 224, 16)
    matrix: np.ndarray
    if color.matrix == YCGCO:
        matrix, chroma_range = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]), luma_range
    elif color.matrix in YCGCO_R_GAINS:
        gain = YCGCO_R_GAINS[color.matrix]
        matrix = gain * np.array([[1, -0.5, 0.5], [1, 0.5, 0], [1, -0.5, -0.5]])
        chroma_range, black = luma_range, black // gain
    elif color.matrix == YDZDX:
        matrix = np.array([[0.991902, 0, 2], [1, 0, 0], [1 / 0.986566, 2 / 0.986566, 0]])
    elif color.matrix in (ICTCP, IPT):
        matrix = np.linalg.inv(LMS_TO_ICTCP[HLG if color.transfer == HLG else PQ])
    else:
        is_derived = color.matrix in CHROMA_DERIVED_MATRICES
        kr, kb = (
            _build_rgb_to_xyz(color.primaries)[1, ::2] if is_derived else LUMA_WEIGHTS[color.matrix]
        )
        luma = np.array([kr, 1 - kr - kb, kb])
        blue, red = ((0, 0, 1) - luma) / (2 - 2 * kb), ((1, 0, 0) - luma) / (2 - 2 * kr)
        matrix = np.linalg.inv([luma, blue, red])
    matrix = matrix * 255 / np.array([luma_range, chroma_range, chroma_range])
    return np.column_stack([matrix, -matrix @ (black, 128, 128)]).astype(np.float32)


def convert_yuv48_to_rgb48(yuv: np.ndarray, color: ColorFormat) -> np.ndarray:
    """uint16 (height, width, 3) to the same shape, for the matrices that swscale lacks."""
    matrix = build_yuv_to_rgb(color) * np.float32(257)
    rgb = yuv @ (matrix[:, :3].T / np.float32(256)) + matrix[:, 3]
    return rgb.clip(0, 65535, out=rgb).astype(np.uint16)


def convert_to_bt709(rgb48: np.ndarray, color: ColorFormat) -> np.ndarray:
    """uint16 (height, width, 3) in the source's primaries and transfer, to uint8 SDR BT.709."""
    if not color.needs_linear_conversion:
        return (rgb48 >> 8).astype(np.uint8)
    eotf, tone_curve = _build_eotf_lut(color.transfer), _build_tone_curve_lut(color.transfer)
    matrix = build_rgb_to_bt709(color.primaries)
    if color.matrix in (ICTCP, IPT):
        matrix = build_rgb_to_bt709(BT2020) @ np.linalg.inv(BT2020_TO_LMS)
    matrix = (matrix.T * (LUT_SIZE - 1) / _get_max_luminance(color.transfer)).astype(np.float32)
    rgb = np.empty(rgb48.shape, np.uint8)
    row_count = max(BAND_PIXELS // rgb48.shape[1], 1)
    for row in range(0, len(rgb), row_count):
        band = rgb48[row : row + row_count]
        levels = eotf.take(band).reshape(-1, 3) @ matrix
        levels.clip(0, LUT_SIZE - 1, out=levels)
        rgb[row : row + row_count] = tone_curve.take(levels.astype(np.uint16)).reshape(band.shape)
    return rgb


@cache
def build_rgb_to_bt709(primaries: int) -> np.ndarray:
    """The (3, 3) map between linear RGB spaces, with Bradford adaptation of the white point."""
    source, target = (XYZ_TO_BRADFORD @ _build_rgb_to_xyz(each) for each in (primaries, BT709))
    return np.linalg.inv(target) @ np.diag(target.sum(axis=1) / source.sum(axis=1)) @ source


def _build_rgb_to_xyz(primaries: int) -> np.ndarray:
    *columns, white = (np.array([x, y, 1 - x - y]) for x, y in CHROMATICITIES[primaries])
    matrix = np.column_stack(columns)
    return matrix * np.linalg.solve(matrix, white / white[1])


def encode_srgb(luminance: np.ndarray) -> np.ndarray:
    """Linear luminance to the sRGB signal, both in 0..1."""
    return np.where(
        luminance <= 0.0031308, 12.92 * luminance, 1.055 * luminance ** (1 / 2.4) - 0.055
    )


def _get_max_luminance(transfer: int) -> float:
    return MAX_HDR_LUMINANCE if transfer in (PQ, HLG) else 1.0


@cache
def _build_eotf_lut(transfer: int) -> np.ndarray:
    """Linear luminance for each 16-bit code, with reference white at 1."""
    signal = np.linspace(0, 1, LUT_SIZE)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        luminance = 10_000 / REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    elif transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, upper)
        luminance = 1000 / REFERENCE_WHITE_NITS * scene**1.2
    elif transfer == SRGB:
        luminance = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    else:
        luminance = signal if transfer == LINEAR else signal**2.4
    return luminance.astype(np.float32)


@cache
def _build_tone_curve_lut(transfer: int) -> np.ndarray:
    """The output byte for each of LUT_SIZE steps of linear luminance."""
    luminance = np.linspace(0, _get_max_luminance(transfer), LUT_SIZE)
    if transfer in (PQ, HLG):
        knee = TONE_CURVE_KNEE
        shoulder = knee + (1 - knee) * np.tanh((luminance - knee) / (1 - knee))
        luminance = np.where(luminance < knee, luminance, shoulder)
    signal = encode_srgb(luminance) if transfer in (SRGB, LINEAR) else luminance ** (1 / 2.4)
    return np.rint(255 * signal).astype(np.uint8)
