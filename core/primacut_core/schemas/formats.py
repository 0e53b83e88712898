"""The valid methods, qualities and formats. Imports little, to keep `primacut --help` fast."""

from typing import NamedTuple


class OutputFormat(NamedTuple):
    file_name: str
    media_type: str


METHODS = ("csnet", "csnet-paper", "aco", "sam2")
QUALITIES = ("fast", "standard", "best")
# The `background` value that selects the blurred source instead of a color.
BLUR_BACKGROUND = "blur"
DEFAULT_CLASS_NAME = "object"
# `primacut_worker.exporters` writes every format but `masks`.
FORMATS = {
    "masks": OutputFormat("masks.zip", "application/zip"),
    "davis": OutputFormat("davis.zip", "application/zip"),
    "coco": OutputFormat("coco.json", "application/json"),
    "ytvis": OutputFormat("ytvis.json", "application/json"),
    "cvat": OutputFormat("cvat.zip", "application/zip"),
    "cvat-video": OutputFormat("cvat-video.xml", "application/xml"),
    "source-frames": OutputFormat("source-frames.zip", "application/zip"),
    "rgba": OutputFormat("rgba.zip", "application/zip"),
    "matte": OutputFormat("matte.mp4", "video/mp4"),
    "overlay": OutputFormat("overlay.mp4", "video/mp4"),
    "composite": OutputFormat("composite.mp4", "video/mp4"),
    "prores": OutputFormat("prores.mov", "video/quicktime"),
    "webm": OutputFormat("cutout.webm", "video/webm"),
    "preview": OutputFormat("preview.mp4", "video/mp4"),
}
# The formats whose content depends on `class_name`.
CLASS_NAME_FORMATS = ("coco", "ytvis", "cvat", "cvat-video")
