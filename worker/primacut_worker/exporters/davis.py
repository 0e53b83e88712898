"""`davis`: palette PNGs in a directory named after the video."""

from pathlib import Path, PurePath
from zipfile import ZipFile

import numpy as np

from primacut_core.errors import VideoError
from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.file_names import format_image_stem
from primacut_worker.png import encode_mask

# The DAVIS 2017 evaluator's `max_n_proposals`: it exits on a higher palette index.
MAX_LABEL = 20
MAX_DIRECTORY_NAME_LENGTH = 60


def write_davis(context: ExportContext, path: Path) -> None:
    with ZipFile(path, "w") as archive:
        for entry, png in context.map_masks(_encode_labels):
            directory = _format_directory_name(context.manifest.source, entry)
            archive.writestr(f"{directory}/{format_image_stem(entry, '{:05d}')}.png", png)


def _encode_labels(entry: FrameEntry, labels: np.ndarray) -> bytes:
    if (label := labels.max()) > MAX_LABEL:
        raise VideoError(
            "too_many_labels",
            f"format davis holds labels up to {MAX_LABEL}, the DAVIS evaluator's limit, but frame "
            f"{entry.index} has label {label}; lower objects, or set keep_labels",
        )
    return encode_mask(labels, palette=True)


def _format_directory_name(source_name: str, entry: FrameEntry) -> str:
    """Return the video's stem or the image directory's name, valid on any file system."""
    stem = source_name if entry.source_name else PurePath(source_name).stem
    name = "".join(c if c.isprintable() and c not in '/\\:*?"<>|' else "_" for c in stem)
    return name.strip(". ")[:MAX_DIRECTORY_NAME_LENGTH] or "video"
