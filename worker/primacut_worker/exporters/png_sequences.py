"""`source-frames` and `rgba`: a ZIP archive with one PNG for each frame, named as its mask is."""

from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipFile

from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.alpha import render_straight_rgba
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.file_names import format_png_name
from primacut_worker.png import encode_image


def write_source_frames(context: ExportContext, path: Path) -> None:
    shape = context.manifest.height, context.manifest.width
    pngs = context.map_parallel(
        lambda pair: (pair[0], encode_image(pair[1].to_rgb(shape))), context.match_frames()
    )
    _write_archive(path, pngs)


def write_rgba(context: ExportContext, path: Path) -> None:
    pngs = context.map_parallel(
        lambda masked: (masked.entry, encode_image(render_straight_rgba(masked))),
        context.read_masked_frames(),
    )
    _write_archive(path, pngs)


def _write_archive(path: Path, pngs: Iterable[tuple[FrameEntry, bytes]]) -> None:
    with ZipFile(path, "w") as archive:
        for entry, png in pngs:
            archive.writestr(format_png_name(entry), png)
