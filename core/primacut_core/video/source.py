"""The interface of every video source."""

from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from primacut_core.video.chunks import PacketIndex, SeekPoint
from primacut_core.video.info import VideoInfo


class YuvPlanes(NamedTuple):
    """Views of the decoder's 8-bit 4:2:0 planes in host memory. Callers must not write to them."""

    y: np.ndarray
    """uint8 (height, width). Rows may be padded."""
    u: np.ndarray
    """uint8 (ceil(height / 2), ceil(width / 2)), like `v`. Strided if the frame is NV12."""
    v: np.ndarray
    yuv_to_rgb: np.ndarray
    """float32 (3, 4): `yuv_to_rgb @ (y, u, v, 1)` is RGB in 0..255, before clipping."""


class DevicePlanes(NamedTuple):
    """An NV12 frame in GPU memory.

    Import a plane with `from_dlpack(plane.__dlpack__())`: PyAV refuses a `stream` argument.
    FFmpeg writes the frame on the default stream of the primary CUDA context.
    """

    y: Any
    """A DLPack exporter of uint8 (height, width). Rows may be padded."""
    uv: Any
    """A DLPack exporter of uint8 (ceil(height / 2), ceil(width / 2), 2)."""
    yuv_to_rgb: np.ndarray
    """As in YuvPlanes, in host memory."""


class Frame(Protocol):
    """A decoded frame. Its methods are thread-safe, and convert on the calling thread.

    A `shape` argument is (height, width), and defaults to the display size.
    """

    @property
    def pts(self) -> int:
        """The presentation timestamp in `Source.time_base`; strictly increasing."""

    @property
    def duration_pts(self) -> int: ...

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width) at display size."""

    @property
    def is_corrupt(self) -> bool:
        """The image was concealed, or is predicted from a concealed one."""

    @property
    def planes(self) -> YuvPlanes | DevicePlanes | None:
        """The decoder's own planes, if a matrix alone turns them into `to_rgb()`'s image."""

    @property
    def decoder_resize_threshold(self) -> float:
        """Above this scale factor, `to_rgb()` is faster than `to_rgb(shape)`."""

    def to_rgb(self, shape: tuple[int, int] | None = None) -> np.ndarray:
        """uint8 (height, width, 3): upright, SDR, with BT.709 primaries.

        A frame with transparency is composited over a uniform gray that contrasts with it.
        """

    def to_rgba(self, shape: tuple[int, int] | None = None) -> np.ndarray | None:
        """uint8 (height, width, 4) with straight alpha, or None if every pixel is opaque."""


class Source(Protocol):
    info: VideoInfo
    time_base: Fraction
    first_pts: int
    frame_rate: Fraction | None
    """The nominal rate, such as 30000/1001."""
    timecode: str | None
    """The first frame's SMPTE timecode, such as "10:00:00:00"; ";" marks drop-frame."""
    skipped_file_names: Sequence[str]
    """The files of an image directory that may be images but are not frames."""

    def with_gpu_decoder(self, gpu: int) -> Source:
        """A source that decodes on CUDA device `gpu`, and on the CPU once that fails.

        NVDEC conceals most corruption without reporting it in `Frame.is_corrupt`.
        """

    def build_index(
        self, end_seconds: float | None = None, *, allow_truncated: bool = False
    ) -> PacketIndex:
        """Index the frames up to at least `end_seconds`.

        Raises VideoError if more than two frames are missing, unless `allow_truncated` is set.
        """

    def count_frames_before(self, pts: int, index: PacketIndex) -> int: ...

    def read_frames(
        self,
        *,
        seek_point: SeekPoint | None = None,
        start: int | None = None,
        stop: int | None = None,
    ) -> Generator[Frame]:
        """Yield the frames with start <= pts < stop, decoding from `seek_point`.

        Once the generator is exhausted or closed, the next call reuses its container and decoder.
        """

    def get_frame_name(self, pts: int) -> str | None:
        """The frame's file name, in an image directory."""

    def close(self) -> None:
        """Release the file and the decoder now, instead of at garbage collection."""
