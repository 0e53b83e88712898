"""The names of frames in exports."""

from pathlib import PurePath

from primacut_core.schemas.manifest import FrameEntry, format_mask_name


def format_png_name(entry: FrameEntry) -> str:
    """Return the file name of the frame's mask, which PNG sequences share."""
    return PurePath(format_mask_name(entry.index)).name


def format_image_name(entry: FrameEntry) -> str:
    """Return a source image's own name, or a video frame's name in `source-frames`."""
    return entry.source_name or format_png_name(entry)


def format_image_stem(entry: FrameEntry, index_pattern: str) -> str:
    """Return a source image's own stem, or a video frame's index in `index_pattern`."""
    if entry.source_name:
        return PurePath(entry.source_name).stem
    return index_pattern.format(entry.index)
