"""One image file as a video: a still image, a multi-page TIFF or an animated AVIF."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import takewhile
from typing import IO, cast

from PIL import Image, ImageSequence

from primacut_core.settings import Settings
from primacut_core.video import images
from primacut_core.video.alpha import BACKGROUND_LEVELS, SAMPLE_SHAPE, select_background_level
from primacut_core.video.block_cache import BlockCache, FileView
from primacut_core.video.chunks import PacketIndex, SeekPoint
from primacut_core.video.image_source import FRAMES_PER_SECOND, ImageFrame, ImageSource
from primacut_core.video.info import VideoInfo
from primacut_core.video.limits import check_duration

MILLISECOND = Fraction(1, 1000)


class ImageFile(ImageSource):
    """Implements `source.Source`. The constructor decodes the first frame."""

    def __init__(self, file: BlockCache, name: str, settings: Settings) -> None:
        self._file, self._settings, self._name = file, settings, name or "the image"
        self._background_level, self._white_level, frame_count = BACKGROUND_LEVELS[0], 1.0, 1
        with images.translate_image_errors(self._name):
            self._header = header = images.read_header(self._open(), settings)
            if header.needs_white_level:
                self._white_level = images.measure_white_level(self._open(), header, settings)
            if header.ffmpeg_codec is None:
                image = Image.open(self._open(), formats=images.PILLOW_FORMATS)
                # A JPEG's further frames are previews and gain maps.
                if image.format in ("AVIF", "TIFF"):
                    frame_count = getattr(image, "n_frames", 1)
                if image.format == "AVIF" and frame_count > 1:
                    self.time_base = MILLISECOND
        self._is_animated = frame_count > 1
        first = next(self.read_frames())
        self._background_level = select_background_level(first.to_rgba(SAMPLE_SHAPE))
        self.frame_rate = 1 / (first.duration_pts * self.time_base)
        self.info = VideoInfo(
            name=name,
            width=header.shape[1],
            height=header.shape[0],
            frames_per_second=float(self.frame_rate),
            duration_seconds=None if self._is_animated else 1 / FRAMES_PER_SECOND,
            has_audio=False,
        )

    def build_index(
        self,
        end_seconds: float | None = None,  # noqa: ARG002
        *,
        allow_truncated: bool = False,  # noqa: ARG002
    ) -> PacketIndex:
        timestamps = []
        for frame in self.read_frames():
            check_duration(float(frame.pts * self.time_base), self._settings)
            timestamps.append(frame.pts)
        return PacketIndex(timestamps)

    def read_frames(
        self,
        *,
        seek_point: SeekPoint | None = None,  # noqa: ARG002
        start: int | None = None,
        stop: int | None = None,
    ) -> Generator[ImageFrame]:
        frames = takewhile(lambda frame: stop is None or frame.pts < stop, self._decode_frames())
        yield from (frame for frame in frames if frame.pts >= (start or 0))

    def get_frame_name(self, pts: int) -> None:  # noqa: ARG002
        return None

    def close(self) -> None:
        self._file.close()

    def _open(self) -> IO[bytes]:
        return cast(IO[bytes], FileView(self._file))

    def _decode_frames(self) -> Iterator[ImageFrame]:
        header, pts = self._header, 0
        with images.translate_image_errors(self._name):
            if not self._is_animated:
                image = images.decode_image(
                    self._open(), header, self._settings, white_level=self._white_level
                )
                yield self._build_frame(image, pts=0, duration_pts=1)
                return
            opened = Image.open(self._open(), formats=images.PILLOW_FORMATS)
            size = opened.size
            for page in ImageSequence.Iterator(opened):
                if page.size == size:  # A TIFF's other pages are thumbnails.
                    image = images.convert_image(page, header, self._white_level)
                    duration_pts = max(round(page.info.get("duration", 1)), 1)
                    yield self._build_frame(image, pts=pts, duration_pts=duration_pts)
                    pts += duration_pts

    def _build_frame(self, image: Image.Image, *, pts: int, duration_pts: int) -> ImageFrame:
        shape, has_alpha = self._header.shape, image.mode == "RGBA"
        return ImageFrame(
            lambda _min_side: image, shape, has_alpha, self._background_level, pts, duration_pts
        )
