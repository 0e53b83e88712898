"""Opening a file or a directory as a Source. The content decides the format, not the name."""

from pathlib import Path

from primacut_core.names import make_printable
from primacut_core.settings import Settings
from primacut_core.video.block_cache import BlockCache, Opener
from primacut_core.video.file import VideoFile
from primacut_core.video.image_file import ImageFile
from primacut_core.video.image_sequence import ImageSequence
from primacut_core.video.images import has_image_signature
from primacut_core.video.info import VideoInfo
from primacut_core.video.source import Source

ANIMATION_HEADER_BYTES = 2**16
MJPEG_SEARCH_BYTES = 2**23
JPEG_BOUNDARY = b"\xff\xd9\xff\xd8\xff"


def open_file(
    opener: Opener,
    name: str,
    settings: Settings,
    *,
    threads: int = 1,
    info: VideoInfo | None = None,
) -> Source:
    """Probe a video or an image file. Raises VideoError unless its first frame decodes.

    Args:
        opener: opens the file for seekable binary reading; called once.
        name: the value of `info.name`.
        threads: the maximum number of decoder threads.
        info: an earlier probe's result, which saves reading the end of a fragmented MP4.
    """
    file = BlockCache(opener)
    try:
        if has_image_signature(file.read(0, 16)) and not _is_ffmpeg_animation(file):
            return ImageFile(file, name, settings)
        return VideoFile(file, name, settings, threads=threads, info=info)
    except BaseException:
        file.close()
        raise


def open_path(path: Path, settings: Settings, *, threads: int = 1) -> Source:
    """Like `open_file`, for a local file or a directory of images."""
    if path.is_dir():
        return ImageSequence(path, settings)
    return open_file(lambda: path.open("rb"), make_printable(path.name), settings, threads=threads)


def _is_ffmpeg_animation(file: BlockCache) -> bool:
    """GIF, animated PNG or WebP, or a raw MJPEG stream."""
    header = file.read(0, ANIMATION_HEADER_BYTES)
    if header.startswith(b"\x89PNG"):
        return b"\0\0\0\x08acTL" in header.partition(b"IDAT")[0]
    if header.startswith(b"RIFF"):
        return header[12:16] == b"VP8X" and bool(int.from_bytes(header[20:21]) & 2)
    if header.startswith(b"\xff\xd8"):
        # A photograph's previews and gain maps follow it too, but come with EXIF or MPF data.
        is_photograph = b"Exif\0\0" in header or b"MPF\0" in header
        return not is_photograph and JPEG_BOUNDARY in file.read(0, MJPEG_SEARCH_BYTES)
    return header.startswith(b"GIF8")
