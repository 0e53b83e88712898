"""Fast 8-bit PNG encoding. NumPy and ISA-L release the GIL for all of the per-pixel work."""

import struct

import numpy as np
from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOR_TYPE_GRAY, COLOR_TYPE_RGB, COLOR_TYPE_PALETTE, COLOR_TYPE_RGBA = 0, 2, 3, 6
FILTER_NONE, FILTER_UP = 0, 2
# ISA-L's level 3 takes ten times as long on masks, and compresses them no better.
COMPRESSION_LEVEL = 2


def _compute_voc_color(label: int) -> list[int]:
    """The PASCAL VOC and DAVIS palette distributes a label's bits over R, G and B in turn."""
    return [
        sum((label >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for channel in range(3)
    ]


# All 256 entries, so that tools which rewrite the file keep 8 bits a pixel.
PALETTE = np.array([_compute_voc_color(label) for label in range(256)], np.uint8)


def encode_mask(labels: np.ndarray, *, palette: bool) -> bytes:
    """Encode (height, width) uint8 labels, where 0 is background.

    With `palette`, each pixel's index is its label. Otherwise the labels must be 0 or 1, and the
    file is grayscale with values 0 and 255.
    """
    height, width = labels.shape
    scanlines = np.empty((height, 1 + width), np.uint8)
    scanlines[:, 0] = FILTER_NONE
    np.multiply(labels, np.uint8(1 if palette else 255), out=scanlines[:, 1:])
    return _encode_scanlines(scanlines, width, COLOR_TYPE_PALETTE if palette else COLOR_TYPE_GRAY)


def encode_image(image: np.ndarray) -> bytes:
    """Encode a (height, width, 3) RGB or (height, width, 4) straight-alpha RGBA uint8 image."""
    height, width, channel_count = image.shape
    rows = image.reshape(height, -1)
    scanlines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0] = FILTER_UP
    scanlines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    color_type = COLOR_TYPE_RGBA if channel_count == 4 else COLOR_TYPE_RGB
    return _encode_scanlines(scanlines, width, color_type)


def _encode_scanlines(scanlines: np.ndarray, width: int, color_type: int) -> bytes:
    header = struct.pack(">IIBBBBB", width, len(scanlines), 8, color_type, 0, 0, 0)
    parts = [SIGNATURE, _pack_chunk(b"IHDR", header)]
    if color_type == COLOR_TYPE_PALETTE:
        parts.append(_pack_chunk(b"PLTE", PALETTE.tobytes()))
    parts.append(_pack_chunk(b"IDAT", isal_zlib.compress(scanlines.data, COMPRESSION_LEVEL)))
    parts.append(_pack_chunk(b"IEND", b""))
    return b"".join(parts)


def _pack_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(chunk_type))
    return b"".join([len(data).to_bytes(4), chunk_type, data, checksum.to_bytes(4)])
