"""Decoding still images: with Pillow, or with FFmpeg where Pillow would lose bit depth."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, NamedTuple

import av
import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from primacut_core.errors import VideoError
from primacut_core.settings import Settings
from primacut_core.video.color import encode_srgb
from primacut_core.video.display import AXIS_SWAPS
from primacut_core.video.limits import check_frame_size, get_decoder_options

# Not all of Pillow's: some of its plugins run external programs.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "PPM", "JPEG2000", "GIF", "TGA")
IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|....ftypavi[fs]|II[*+]\0|MM\0[*+]|BM....\0\0\0\0"
    rb"|P[1-6]\s+[#\d]|\0\0\0\x0cjP  |\xff\x4f\xff\x51|\x76\x2f\x31\x01|SDPX|XPDS",
    re.DOTALL,
)
EXR_SIGNATURE = b"\x76\x2f\x31\x01"
DPX_BYTE_ORDERS = {b"SDPX": ">", b"XPDS": "<"}
DPX_SIZE_OFFSET = 772
EXR_DISPLAY_WINDOW = re.compile(rb"displayWindow\0box2i\0.{4}(.{16})", re.DOTALL)
HEADER_BYTES = 2**16
EXIF_ORIENTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Cameras store samples of these depths in 16-bit or float files, unscaled.
SAMPLE_BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_NORMALIZED_FLOAT = 4.0
DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, av.FFmpegError)


class ImageHeader(NamedTuple):
    shape: tuple[int, int]
    """The upright (height, width)."""
    may_have_alpha: bool
    needs_white_level: bool
    """The samples are wider than 8 bits, and the file does not state their range."""
    ffmpeg_codec: str | None = None
    orientation: Image.Transpose | None = None


def has_image_signature(header: bytes) -> bool:
    """Whether a file's first 16 bytes identify a supported image format."""
    return IMAGE_SIGNATURE.match(header) is not None


@contextmanager
def translate_image_errors(name: str) -> Iterator[None]:
    """Turn a decoding error into a VideoError that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise VideoError("frame_too_large", f"{name}: {error}") from None
    except UnidentifiedImageError:
        raise VideoError("damaged_video", f"cannot read {name}: unknown image format") from None
    except DECODE_ERRORS as error:
        raise VideoError("damaged_video", f"cannot read {name}: {error}") from None


def read_header(file: IO[bytes], settings: Settings) -> ImageHeader:
    """Read an image's size and type without decoding it, and check the size limit."""
    file.seek(0)
    signature = file.read(4)
    if signature == EXR_SIGNATURE and (
        window := EXR_DISPLAY_WINDOW.search(file.read(HEADER_BYTES))
    ):
        left, top, right, bottom = struct.unpack("<4i", window[1])
        header = ImageHeader((bottom - top + 1, right - left + 1), True, False, "exr")
    elif signature in DPX_BYTE_ORDERS:
        file.seek(DPX_SIZE_OFFSET)
        width, height = struct.unpack(f"{DPX_BYTE_ORDERS[signature]}2I", file.read(8))
        header = ImageHeader((height, width), True, False, "dpx")
    else:
        try:
            header = describe_image(Image.open(file, formats=PILLOW_FORMATS))
        except UnidentifiedImageError:
            if signature not in (b"II*\0", b"MM\0*"):
                raise
            header = _describe_float_tiff(file)
    check_frame_size(*header.shape[::-1], settings)
    return header


def describe_image(image: Image.Image) -> ImageHeader:
    # The base method reads no pixels, unlike PNG's. Pillow orients a TIFF by itself.
    exif_value = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = None if image.format == "TIFF" else EXIF_ORIENTATIONS.get(exif_value)
    shape = image.size if orientation in AXIS_SWAPS else (image.height, image.width)
    is_wide_gray = image.mode.startswith(("I", "F"))
    # Pillow reduces 16-bit color to its high bytes.
    is_wide_color = (
        image.format in ("PNG", "TIFF")
        and not is_wide_gray
        and ";16" in str(getattr(image, "tile", ())[:1])
        and not getattr(image, "is_animated", False)
    )
    codec = str(image.format).lower() if is_wide_color else None
    return ImageHeader(
        shape, image.has_transparency_data, is_wide_gray or is_wide_color, codec, orientation
    )


def _describe_float_tiff(file: IO[bytes]) -> ImageHeader:
    """Pillow has no mode for float RGB, but can parse the tags."""
    file.seek(0)
    tags = Image.Exif()
    tags.load_from_fp(file)
    shape = tags.get(ExifTags.Base.ImageLength), tags.get(ExifTags.Base.ImageWidth)
    if not (isinstance(shape[0], int) and isinstance(shape[1], int)):
        raise ValueError("the TIFF header has no image size")
    return ImageHeader((shape[0], shape[1]), True, True, "tiff")


def measure_white_level(file: IO[bytes], header: ImageHeader, settings: Settings) -> float:
    """The smallest conventional range that holds the image's samples."""
    if header.ffmpeg_codec:
        samples = _decode_with_ffmpeg(file, header.ffmpeg_codec, settings)[..., :3]
    else:
        samples = np.asarray(Image.open(file, formats=PILLOW_FORMATS))
    peak = float(samples.max(initial=0, where=np.isfinite(samples)))
    if peak <= (MAX_NORMALIZED_FLOAT if samples.dtype.kind == "f" else 0):
        return 1.0
    return next((2.0**bits - 1 for bits in SAMPLE_BIT_DEPTHS if peak < 2**bits), peak)


def decode_image(
    file: IO[bytes],
    header: ImageHeader,
    settings: Settings,
    *,
    white_level: float,
    min_side: int | None = None,
) -> Image.Image:
    """An upright 8-bit sRGB image of mode RGB or RGBA.

    Args:
        white_level: the sample value of white, if `header.needs_white_level`.
        min_side: lets a JPEG decode faster, at a reduced size with sides of at least this.
    """
    if header.ffmpeg_codec is None:
        opened = Image.open(file, formats=PILLOW_FORMATS)
        if min_side is not None:
            opened.draft("RGB", (min_side, min_side))
        return convert_image(opened, header, white_level)
    samples = _decode_with_ffmpeg(file, header.ffmpeg_codec, settings)
    full_scale = 1.0 if samples.dtype.kind == "f" else 65535.0
    color = _normalize(samples[..., :3], white_level if header.needs_white_level else full_scale)
    alpha = _normalize(samples[..., 3:], full_scale)
    if header.ffmpeg_codec == "exr":  # Linear, with premultiplied alpha.
        if alpha.size:
            color = np.minimum(color / np.maximum(alpha, 1e-4), 1)
        color = encode_srgb(color)
    image = Image.fromarray(_quantize(np.dstack([color, alpha])))
    return image if header.orientation is None else image.transpose(header.orientation)


def convert_image(image: Image.Image, header: ImageHeader, white_level: float) -> Image.Image:
    """Like `decode_image`, for the current frame of an open image."""
    image.load()
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_quantize(_normalize(np.asarray(image), white_level)))
    elif profile and (transform := _build_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image if header.orientation is None else image.transpose(header.orientation)


@lru_cache(8)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the image is sRGB already, or its profile is unusable, which viewers ignore."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode not in ("RGB", "RGBA", "CMYK") or "sRGB" in ImageCms.getProfileDescription(source):
            return None
        output_mode = "RGBA" if mode == "RGBA" else "RGB"
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, output_mode)
    except OSError, ImageCms.PyCMSError:
        return None


def _decode_with_ffmpeg(file: IO[bytes], codec: str, settings: Settings) -> np.ndarray:
    """(height, width, 3 or 4), as uint16 scaled to its full range, or as unscaled floats."""
    context = av.CodecContext.create(codec, "r")
    context.options, context.thread_count = dict(get_decoder_options(settings)), 1
    file.seek(0)
    frame = next(iter([*context.decode(av.Packet(file.read())), *context.decode(None)]), None)
    if not isinstance(frame, av.VideoFrame):
        raise ValueError("the file has no image")
    components = frame.format.components
    if not (match := re.search(r"f(16|32)(le|be)$", frame.format.name)):
        has_alpha = any(component.is_alpha for component in components)
        return frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le", threads=1)
    # swscale would clip floats to 0..1.
    dtype = np.dtype(f"{'<' if match[2] == 'le' else '>'}f{int(match[1]) // 8}")
    channels = []
    for component in components:
        plane = frame.planes[component.plane]
        step = 1 if frame.format.is_planar else len(components)
        offset = component.index % step * dtype.itemsize
        strides = plane.line_size, step * dtype.itemsize
        channels.append(np.ndarray((frame.height, frame.width), dtype, plane, offset, strides))
    return np.dstack(channels if len(channels) >= 3 else [channels[0]] * 2 + channels)


def _normalize(samples: np.ndarray, white_level: float) -> np.ndarray:
    return np.nan_to_num(samples.astype(np.float32) / np.float32(white_level), copy=False).clip(
        0, 1
    )


def _quantize(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples * 255).astype(np.uint8)
