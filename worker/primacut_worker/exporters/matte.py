"""`matte`: the alpha as grayscale video."""

from pathlib import Path

from primacut_worker.exporters.alpha import estimate_matte
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.encoding import H264, write_video


def write_matte(context: ExportContext, path: Path) -> None:
    write_video(context, path, H264, lambda masked: estimate_matte(masked).alpha)
