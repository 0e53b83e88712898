"""Opening an untrusted file with FFmpeg."""

import struct
from enum import Enum, auto

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from primacut_core.errors import VideoError
from primacut_core.settings import Settings
from primacut_core.video import mp4
from primacut_core.video.block_cache import BlockCache, FileView
from primacut_core.video.limits import get_decoder_options

# No playlists: their demuxers open other files and URLs.
CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,gif,apng,webp_anim,flv,asf,ogg,mxf,ivf,dv,yuv4mpegpipe,nut"
)
RAW_STREAMS = "h264,hevc,m4v,mpegvideo,obu,mjpeg,jpeg_pipe"
# Allowed only so that the error can name the cause.
AUDIO_FORMATS = "mp3,wav,flac,aac,aiff"
MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
# A GIF of 35 bytes can declare any canvas, and FFmpeg allocates it while opening the file.
MAX_GIF_PIXELS = 4096 * 4096


class Layout(Enum):
    """The layouts in which FFmpeg's own seek would read the file from its start."""

    FRAGMENTED_MP4 = auto()
    MATROSKA = auto()
    OTHER = auto()


def inspect_header(file: BlockCache) -> Layout:
    """Detect the layout, and refuse what FFmpeg could only open at great cost."""
    header = file.read(0, 12)
    if not header:
        raise VideoError("empty_file", "the file is empty")
    if header.startswith(MATROSKA_SIGNATURE):
        return Layout.MATROSKA
    if header.startswith(b"GIF8") and len(header) == 12:
        width, height = struct.unpack_from("<2H", header, 6)
        if width * height > MAX_GIF_PIXELS:
            raise VideoError(
                "frame_too_large",
                f"the GIF's size {width}x{height} exceeds the limit of {MAX_GIF_PIXELS:,} pixels",
            )
    if header[4:8] in mp4.FIRST_BOX_TYPES and (
        movie := next(mp4.find_boxes(file, None, b"moov"), None)
    ):
        if movie.is_truncated:
            raise _build_open_error(header)
        mp4.check_sample_count(file, movie)
        if any(mp4.find_boxes(file, movie, b"mvex")):
            return Layout.FRAGMENTED_MP4
    return Layout.OTHER


def open_container(
    file: BlockCache,
    layout: Layout,
    settings: Settings,
    *,
    skipped_range: tuple[int, int] | None = None,
    hwaccel: HWAccel | None = None,
) -> InputContainer:
    """Open the file. The fragments or clusters in `skipped_range` are hidden from the demuxer."""
    view = FileView(file)
    if skipped_range is not None:
        start, stop = skipped_range
        view = FileView(file, start, _build_padding_header(layout, stop - start))
    container_options = {
        "format_whitelist": f"{CONTAINERS},{RAW_STREAMS},{AUDIO_FORMATS}",
        "protocol_whitelist": "none",
    }
    if layout is not Layout.OTHER:
        # Otherwise the MP4 demuxer reads every fragment's header while it opens the file.
        container_options["fflags"] = "+ignidx"
    elif file.read(8, 4) == b"AVI " and get_riff_size(file) == file.size:
        # Read by the index: a sequential read renumbers the frames after a corrupt chunk header.
        container_options["fflags"] = "+sortdts"
    try:
        return av.open(
            view,
            "r",
            container_options=container_options,
            # FFmpeg decodes a few frames while it opens a file.
            options=get_decoder_options(settings),
            hwaccel=hwaccel,
        )
    except av.FFmpegError:
        if hwaccel is not None:  # The file was opened before, so the device is at fault.
            raise
        raise _build_open_error(file.read(0, 12)) from None


def get_riff_size(file: BlockCache) -> int:
    """The size in bytes that an AVI or WebP file states for its first RIFF chunk."""
    return int.from_bytes(file.read(4, 4), "little") + 8


def _build_padding_header(layout: Layout, size: int) -> bytes:
    """The header of a `free` box or a Void element of `size` bytes, the header included."""
    if layout is Layout.MATROSKA:
        return b"\xec\x01" + (size - 9).to_bytes(7)
    return struct.pack(">I4sQ", 1, b"free", size)


def _build_open_error(header: bytes) -> VideoError:
    if header[4:8] in mp4.FIRST_BOX_TYPES:
        return VideoError(
            "damaged_video",
            "the MP4 or MOV file is truncated or corrupt: it has no readable index (moov box)",
        )
    return VideoError(
        "not_a_video",
        "the file is not a video or an image in a known format, such as MP4, MOV, MKV, WebM, AVI, "
        "TS, GIF, JPEG or PNG (playlists and text are not read)",
    )
