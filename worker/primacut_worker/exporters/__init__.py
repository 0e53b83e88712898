"""The formats that are derived from the masks and the source video: one module each."""

from dataclasses import replace
from pathlib import Path

from primacut_core.video.file import VideoFile
from primacut_worker.exporters import (
    coco,
    composite,
    cvat,
    cvat_video,
    davis,
    matte,
    overlay,
    png_sequences,
    preview,
    prores,
    webm,
    ytvis,
)
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.memory import release_freed_memory

__all__ = ["ExportContext", "write_export"]

WRITERS = {
    "davis": davis.write_davis,
    "coco": coco.write_coco,
    "ytvis": ytvis.write_ytvis,
    "cvat": cvat.write_cvat,
    "cvat-video": cvat_video.write_cvat_video,
    "source-frames": png_sequences.write_source_frames,
    "rgba": png_sequences.write_rgba,
    "matte": matte.write_matte,
    "overlay": overlay.write_overlay,
    "composite": composite.write_composite,
    "prores": prores.write_prores,
    "webm": webm.write_webm,
    "preview": preview.write_preview,
}


def write_export(format_name: str, context: ExportContext, path: Path) -> None:
    """Write one of `FORMATS`, other than `masks`, to `path`.

    Raises:
        VideoError: The format cannot hold this result, so a retry cannot succeed.
    """
    _undo_crop_for_version_1(context)
    release_freed_memory()
    WRITERS[format_name](context, path)


def _undo_crop_for_version_1(context: ExportContext) -> None:
    """Masks of manifest version 1 ignore container cropping, so their frames must too."""
    source, manifest = context.source, context.manifest
    if manifest.format_version == 1 and isinstance(source, VideoFile) and source.display.crop:
        source.display = replace(source.display, crop=None, shape=(manifest.height, manifest.width))
