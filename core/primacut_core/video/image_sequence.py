"""A directory of numbered images."""

from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path

from natsort import natsorted
from PIL import Image

from primacut_core.errors import VideoError
from primacut_core.names import IMAGE_SUFFIXES, list_images, make_printable
from primacut_core.settings import Settings
from primacut_core.video import images
from primacut_core.video.alpha import BACKGROUND_LEVELS, SAMPLE_SHAPE, select_background_level
from primacut_core.video.chunks import PacketIndex, SeekPoint
from primacut_core.video.image_source import FRAMES_PER_SECOND, ImageFrame, ImageSource
from primacut_core.video.info import VideoInfo
from primacut_core.video.limits import check_duration

UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".gif", ".svg", ".psd", ".hdr", ".cin", ".sgi", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".raw", ".qoi", ".pfm"),
)
WHITE_LEVEL_SAMPLE_COUNT = 12
MAX_LISTED_NAMES = 5


class ImageSequence(ImageSource):
    """Implements `source.Source`. The constructor reads and checks every image's header."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self._paths, self._settings = list_images(directory), settings
        self.skipped_file_names = _list_skipped_images(directory, self._paths)
        _check_names(self._paths, self.skipped_file_names)
        seconds = len(self._paths) / FRAMES_PER_SECOND
        check_duration(seconds, settings)
        self._headers = self._read_headers()
        self._white_level = self._measure_white_level()
        self._background_level = BACKGROUND_LEVELS[0]
        self._background_level = select_background_level(self._get_frame(0).to_rgba(SAMPLE_SHAPE))
        height, width = self._headers[0].shape
        self.info = VideoInfo(
            name=make_printable(directory.resolve().name),
            width=width,
            height=height,
            frames_per_second=FRAMES_PER_SECOND,
            duration_seconds=seconds,
            has_audio=False,
        )

    def build_index(
        self,
        end_seconds: float | None = None,  # noqa: ARG002
        *,
        allow_truncated: bool = False,  # noqa: ARG002
    ) -> PacketIndex:
        timestamps = range(len(self._paths))
        return PacketIndex(timestamps, [SeekPoint(pts) for pts in timestamps])

    def read_frames(
        self,
        *,
        seek_point: SeekPoint | None = None,  # noqa: ARG002
        start: int | None = None,
        stop: int | None = None,
    ) -> Generator[ImageFrame]:
        for pts in range(len(self._paths))[start:stop]:
            yield self._get_frame(pts)

    def get_frame_name(self, pts: int) -> str:
        return make_printable(self._paths[pts].name)

    def close(self) -> None:
        """No file stays open."""

    def _read_headers(self) -> list[images.ImageHeader]:
        headers: list[images.ImageHeader] = []
        for pts, path in enumerate(self._paths):
            with images.translate_image_errors(self.get_frame_name(pts)), path.open("rb") as file:
                headers.append(images.read_header(file, self._settings))
            if headers[pts].shape != headers[0].shape:
                size, first_size = ("{1}x{0}".format(*headers[each].shape) for each in (pts, 0))
                raise VideoError(
                    "ambiguous_frame",
                    f"all images must have one size, but {self.get_frame_name(pts)} is {size} "
                    f"and {self.get_frame_name(0)} is {first_size}",
                )
        return headers

    def _measure_white_level(self) -> float:
        """One level for the whole sequence, so that its brightness does not flicker."""
        indices = [pts for pts, header in enumerate(self._headers) if header.needs_white_level]
        level = 1.0
        for pts in indices[:: max(len(indices) // WHITE_LEVEL_SAMPLE_COUNT, 1)]:
            name, path = self.get_frame_name(pts), self._paths[pts]
            with images.translate_image_errors(name), path.open("rb") as file:
                header = self._headers[pts]
                level = max(level, images.measure_white_level(file, header, self._settings))
        return level

    def _get_frame(self, pts: int) -> ImageFrame:
        header, load_image = self._headers[pts], partial(self._load_image, pts)
        return ImageFrame(
            load_image, header.shape, header.may_have_alpha, self._background_level, pts
        )

    def _load_image(self, pts: int, min_side: int) -> Image.Image:
        name, path = self.get_frame_name(pts), self._paths[pts]
        with images.translate_image_errors(name), path.open("rb") as file:
            return images.decode_image(
                file,
                self._headers[pts],
                self._settings,
                white_level=self._white_level,
                min_side=min_side,
            )


def _list_skipped_images(directory: Path, frame_paths: Sequence[Path]) -> list[str]:
    """The other files that have an image's suffix or an image's content."""
    paths = (
        path
        for path in set(directory.iterdir()).difference(frame_paths)
        if not path.name.startswith(".") and not path.is_dir()
    )
    return natsorted(make_printable(path.name) for path in paths if _may_be_image(path))


def _may_be_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES + UNSUPPORTED_IMAGE_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return images.has_image_signature(file.read(16))
    except OSError:
        return False


def _check_names(paths: Sequence[Path], skipped_names: Sequence[str]) -> None:
    if not paths:
        skipped = ", ".join(skipped_names[:MAX_LISTED_NAMES])
        raise VideoError(
            "no_images",
            f"the directory has no images with a supported suffix ({', '.join(IMAGE_SUFFIXES)})"
            + (f"; skipped: {skipped}" if skipped else ""),
        )
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        if (other := paths_by_stem.setdefault(path.stem, path)) != path:
            raise VideoError(
                "ambiguous_frame", make_printable(f"{other.name} and {path.name} name one frame")
            )
