"""From a decoded frame to the displayed image: geometry, color, alpha and planes."""

import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest

from primacut_core.video import color
from tests.support.sources import open_source
from tests.support.videos import write_video

LOSSLESS = {"qp": "0"}
# Twelve uniform patches of 32x32 pixels.
PATCH_COLORS = np.random.default_rng(3).integers(30, 190, (3, 4, 3), np.uint8)
IMAGE = PATCH_COLORS.repeat(32, axis=0).repeat(32, axis=1)
# Published matrices: ITU-R BT.2087, and SMPTE EG 432-1's primaries with a D65 white point.
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
BT709_TO_P3 = np.array([[0.8225, 0.1774, 0], [0.0332, 0.9669, 0], [0.0171, 0.0724, 0.9108]])


def read_first_frame(path):
    return next(open_source(path).read_frames())


def assert_shows_patches(image, tolerance=4):
    assert image.shape == IMAGE.shape
    assert np.abs(image[16::32, 16::32].astype(int) - PATCH_COLORS).max() <= tolerance


def write_yuv(path, yuv, *, matrix, primaries=1, transfer=1):
    """Write normalized Y (0..1) and chroma (-0.5..0.5) as full-range 10-bit 4:4:4."""
    samples = np.rint(yuv * 1023 + (0, 512, 512)).astype(np.uint16)

    def prepare(stream):
        context = stream.cctx
        context.colorspace, context.color_range = matrix, 2
        context.color_primaries, context.color_trc = primaries, transfer

    def convert(samples):
        frame = av.VideoFrame(*samples.shape[1::-1], "yuv444p10le")
        for plane, channel in zip(frame.planes, samples.transpose(2, 0, 1), strict=True):
            plane.update(np.ascontiguousarray(channel))
        return frame

    return write_video(
        path, [samples], pixels="yuv444p10le", options=LOSSLESS, prepare=prepare, convert=convert
    )


def convert_to_ycbcr(rgb, kr, kb):
    luma = rgb @ (kr, 1 - kr - kb, kb)
    return np.dstack(
        [luma, (rgb[..., 2] - luma) / (2 - 2 * kb), (rgb[..., 0] - luma) / (2 - 2 * kr)]
    )


def encode_hdr(luminance, transfer):
    """BT.2408's direct mapping: SDR white is 203 nits."""
    nits = 203 * luminance
    if transfer == color.PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = (nits / 1000) ** (1 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_rotation_and_mirroring_are_applied(tmp_path, quarter_turns, is_mirrored):
    path = write_video(
        tmp_path / "v.mov",
        [np.rot90(IMAGE[:, ::-1] if is_mirrored else IMAGE, -quarter_turns)],
        options=LOSSLESS,
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    frame = read_first_frame(path)
    assert_shows_patches(frame.to_rgb())
    assert (frame.planes is None) == (is_mirrored or quarter_turns != 0)


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_pixel_aspect_ratio_is_applied_before_rotation(tmp_path, quarter_turns):
    def prepare(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90 * quarter_turns)

    stored = np.rot90(IMAGE, -quarter_turns)[:, ::2]
    frame = read_first_frame(
        write_video(tmp_path / "v.mp4", [stored], options=LOSSLESS, prepare=prepare)
    )
    assert_shows_patches(frame.to_rgb())
    assert frame.planes is None


def test_container_crop_is_applied(tmp_path):
    stored = np.pad(IMAGE, ((2, 14), (20, 12), (0, 0)))
    path = write_video(tmp_path / "v.mov", [stored], options=LOSSLESS)
    content = bytearray(path.read_bytes())
    clean_aperture = struct.pack(">I4s8i", 40, b"clap", 128, 1, 96, 1, 4, 1, -6, 1)
    position = content.rindex(b"avcC") - 4
    for box_type in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1":
        offset = content.rindex(box_type, 0, position) - 4
        struct.pack_into(">I", content, offset, int.from_bytes(content[offset : offset + 4]) + 40)
    path.write_bytes(content[:position] + clean_aperture + content[position:])
    frame = read_first_frame(path)
    assert_shows_patches(frame.to_rgb())
    assert frame.to_rgb().min() > 10
    assert frame.planes.y.shape == IMAGE.shape[:2]


@pytest.mark.parametrize(
    ("matrix", "kr", "kb"),
    [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593), (12, 0.2126, 0.0722)],
)
def test_ycbcr_matrices(tmp_path, matrix, kr, kb):
    path = write_yuv(tmp_path / "v.mp4", convert_to_ycbcr(IMAGE / 255, kr, kb), matrix=matrix)
    assert_shows_patches(read_first_frame(path).to_rgb())


def test_ycgco_matrix(tmp_path):
    ycgco = IMAGE / 255 @ np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]).T / 4
    assert_shows_patches(read_first_frame(write_yuv(tmp_path / "v.mp4", ycgco, matrix=8)).to_rgb())


@pytest.mark.parametrize("matrix", [0, *range(2, 18)])
def test_every_matrix_tag_decodes_gray_as_gray(tmp_path, matrix):
    def prepare(stream):
        stream.cctx.colorspace = matrix

    def convert(samples):
        return av.VideoFrame.from_ndarray(np.full((48, 32), 128, np.uint8), "yuv420p")

    path = write_video(tmp_path / "v.mkv", [IMAGE[:32, :32]], prepare=prepare, convert=convert)
    rgb = read_first_frame(path).to_rgb().astype(int)
    assert rgb.min() > 100
    assert np.ptp(rgb) <= 3


@pytest.mark.parametrize(("primaries", "matrix"), [(9, BT709_TO_BT2020), (12, BT709_TO_P3)])
def test_wide_gamut_sdr_is_converted_to_bt709(tmp_path, primaries, matrix):
    signal = ((IMAGE / 255) ** 2.4 @ matrix.T) ** (1 / 2.4)
    assert np.abs(signal * 255 - IMAGE).max() > 15
    yuv = convert_to_ycbcr(signal, 0.2126, 0.0722)
    path = write_yuv(tmp_path / "v.mp4", yuv, matrix=1, primaries=primaries)
    assert_shows_patches(read_first_frame(path).to_rgb())


@pytest.mark.parametrize("transfer", [color.PQ, color.HLG], ids=["pq", "hlg"])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    signal = encode_hdr((IMAGE / 255) ** 2.4 @ BT709_TO_BT2020.T, transfer)
    yuv = convert_to_ycbcr(signal, 0.2627, 0.0593)
    path = write_yuv(tmp_path / "v.mp4", yuv, matrix=9, primaries=9, transfer=transfer)
    assert_shows_patches(read_first_frame(path).to_rgb(), tolerance=8)


def test_ictcp_is_tone_mapped(tmp_path):
    lms = encode_hdr((IMAGE / 255) ** 2.4 @ BT709_TO_BT2020.T @ color.BT2020_TO_LMS.T, color.PQ)
    ictcp = lms @ color.LMS_TO_ICTCP[color.PQ].T
    path = write_yuv(tmp_path / "v.mp4", ictcp, matrix=14, primaries=9, transfer=color.PQ)
    assert_shows_patches(read_first_frame(path).to_rgb(), tolerance=8)


@pytest.mark.parametrize(
    "arguments",
    [
        {"pixels": "yuv444p10le", "options": LOSSLESS},
        {"options": {"qp": "1", "flags": "+ildct+ilme"}},
        {"codec": "prores_ks", "pixels": "yuva444p10le"},
        {"codec": "png", "pixels": "rgb24"},
    ],
    ids=["10-bit", "interlaced", "opaque alpha", "rgb"],
)
def test_other_pixel_formats_have_no_planes(tmp_path, arguments):
    frame = read_first_frame(write_video(tmp_path / "v.mov", [IMAGE], **arguments))
    assert_shows_patches(frame.to_rgb())
    assert frame.planes is None
    assert frame.to_rgba() is None


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("limited.mp4", {}, (96, 128)),
        ("full.mp4", {"pixels": "yuvj420p"}, (96, 128)),
        ("untagged-hd.mp4", {"options": {"preset": "ultrafast"}}, (96, 1280)),
        ("odd.mkv", {"codec": "ffv1"}, (95, 127)),
        ("nv12.nut", {"codec": "rawvideo", "pixels": "nv12"}, (96, 128)),
    ],
)
def test_planes_and_matrix_give_the_rgb_image(tmp_path, name, arguments, shape):
    image = np.tile(IMAGE, (1, 10, 1))[: shape[0], : shape[1]]
    frame = read_first_frame(write_video(tmp_path / name, [image], **arguments))
    y, u, v, matrix = frame.planes
    assert (y.shape, u.shape) == (shape, ((shape[0] + 1) // 2, (shape[1] + 1) // 2))
    assert np.shares_memory(y, frame.planes.y)
    yuv = np.dstack([y[16::32, 16::32], u[8::16, 8::16], v[8::16, 8::16]])
    rgb = yuv @ matrix[:, :3].T + matrix[:, 3]
    assert np.abs(rgb - frame.to_rgb()[16::32, 16::32]).max() <= 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("v.webm", {"codec": "libvpx-vp9", "pixels": "yuva420p"}),
        ("vp8.webm", {"codec": "libvpx", "pixels": "yuva420p", "options": {"auto-alt-ref": "0"}}),
        ("v.mov", {"codec": "prores_ks", "pixels": "yuva444p10le"}),
        ("v.apng", {"codec": "apng", "pixels": "rgba"}),
    ],
)
@pytest.mark.parametrize("level", [0, 128, 255])
def test_transparent_pixels_show_a_contrasting_background(tmp_path, name, arguments, level):
    rgba = np.dstack([IMAGE, np.zeros(IMAGE.shape[:2], np.uint8)])
    rgba[32:64, 32:96] = level, level, level, 255
    path = write_video(
        tmp_path / name,
        [rgba] * 2,
        convert=lambda image: av.VideoFrame.from_ndarray(image, "rgba"),
        **arguments,
    )
    frame = read_first_frame(path)
    rgb = frame.to_rgb().astype(int)
    assert np.ptp(rgb[:24]) <= 2
    assert np.abs(rgb[48, 64] - rgb[0, 0]).min() > 80
    assert np.array_equal(frame.to_rgba()[..., 3] > 127, rgba[..., 3] > 127)
    assert frame.planes is None


def test_concurrent_conversions_agree(tmp_path):
    yuv = convert_to_ycbcr(IMAGE / 255, 0.2627, 0.0593)
    frame = read_first_frame(write_yuv(tmp_path / "v.mp4", yuv, matrix=9, primaries=9, transfer=16))
    expected = frame.to_rgb()
    with ThreadPoolExecutor(4) as pool:
        images = pool.map(lambda _: frame.to_rgb(), range(100))
        assert all(np.array_equal(image, expected) for image in images)
