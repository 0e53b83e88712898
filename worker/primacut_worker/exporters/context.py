"""The inputs of an export, and bounded parallel iteration over its masks and frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from primacut_core.errors import VideoError
from primacut_core.schemas.manifest import FrameEntry, ManifestHeader, decode_mask, stream_manifest
from primacut_core.schemas.options import Options
from primacut_core.video.chunks import SeekPoint
from primacut_core.video.source import Frame, Source

# Frames in flight are limited by memory, not by threads: 8 at 1080p, 2 at 4K and 1 at 8K.
READ_AHEAD_BYTES = 400_000_000
WORKING_BYTES_PER_PIXEL = 24
# The manifest rounds `time_seconds` to this.
TIME_RESOLUTION_SECONDS = 1e-6


@dataclass(frozen=True)
class MaskedFrame:
    """A source frame and its mask. Both are converted lazily, in the thread that uses them."""

    entry: FrameEntry
    frame: Frame
    mask_png: bytes
    dilation_pixels: int
    """Already applied to the mask."""

    @cached_property
    def labels(self) -> np.ndarray:
        """The (height, width) uint8 labels."""
        return decode_mask(self.mask_png)

    @cached_property
    def image(self) -> np.ndarray:
        """The (height, width, 3) uint8 RGB image, at the mask's size."""
        height, width = self.labels.shape
        return self.frame.to_rgb((height, width))


@dataclass(frozen=True, kw_only=True)
class ExportContext:
    """A finished segmentation, its source, and the options that only exports use."""

    manifest_path: Path
    """A local `manifest.json` of any format version."""
    read_mask: Callable[[int], bytes]
    """Returns the mask PNG of a frame index. Called from one thread, in ascending order."""
    source: Source
    read_frames: Callable[[], Iterator[Frame]]
    """Decodes the source's frames in the job's range, or a superset. Called once at most."""
    seek_point: SeekPoint | None = None
    """The first chunk's. Without it, audio is read from the start of the file."""
    background: str = "#00ff00"
    """`#rrggbb` or `blur`."""
    background_source: Source | None = None
    """The opened `background_file`, which overrides `background`."""
    class_name: str | Sequence[str] | None = None
    """Overrides the manifest's `options.class_name`."""
    thread_count: int = 1
    on_frame: Callable[[], object] = lambda: None
    """Called once for each exported frame. It may raise to cancel the export."""
    on_progress: Callable[[], object] = lambda: None
    """Called during long work between frames, such as writing audio. It may raise too."""

    @cached_property
    def manifest(self) -> ManifestHeader:
        with self.manifest_path.open("rb") as file:
            header, _ = stream_manifest(file)
        return header

    @cached_property
    def options(self) -> Options:
        """The job's options, with this export's `class_name`."""
        class_name = self.class_name or self.manifest.options.class_name
        return self.manifest.options.model_copy(update={"class_name": class_name})

    @property
    def pixel_count(self) -> int:
        return self.manifest.width * self.manifest.height

    def read_entries(self) -> Iterator[FrameEntry]:
        """Yield the manifest's frame entries, without holding them in memory."""
        with self.manifest_path.open("rb") as file:
            for entry in stream_manifest(file)[1]:
                self.on_progress()
                yield entry

    def map_masks[Result](
        self, process: Callable[[FrameEntry, np.ndarray], Result]
    ) -> Iterator[tuple[FrameEntry, Result]]:
        """Run `process` on each entry and its (height, width) uint8 labels. Decodes no video."""
        masks = ((entry, self.read_mask(entry.index)) for entry in self.read_entries())
        return self.map_parallel(
            lambda mask: (mask[0], process(mask[0], decode_mask(mask[1]))), masks
        )

    def read_masked_frames(self) -> Iterator[MaskedFrame]:
        dilation_pixels = self.options.dilation_pixels
        for entry, frame in self.match_frames():
            yield MaskedFrame(entry, frame, self.read_mask(entry.index), dilation_pixels)

    def match_frames(self) -> Iterator[tuple[FrameEntry, Frame]]:
        """Pair each manifest entry with the source frame that is displayed at its time.

        Matching by time, not by count, keeps later masks aligned if a corrupt frame decodes in
        one pass over the source and not in another.
        """
        source, frames = self.source, self.read_frames()
        current = next(frames, None)
        if current is None:
            raise VideoError("damaged_video", "no frame in the job's range can be decoded")
        upcoming = next(frames, None)
        for entry in self.read_entries():
            seconds = entry.time_seconds + TIME_RESOLUTION_SECONDS
            while upcoming and (upcoming.pts - source.first_pts) * source.time_base <= seconds:
                current, upcoming = upcoming, next(frames, None)
                self.on_progress()
            yield entry, current

    def map_parallel[Item, Result](
        self, process: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Run `process` on one item for each frame, in a thread pool. Results are in order."""
        pixel_count = self.pixel_count
        if background := self.background_source:
            pixel_count = max(pixel_count, background.info.width * background.info.height)
        max_frame_count = max(READ_AHEAD_BYTES // (WORKING_BYTES_PER_PIXEL * pixel_count), 1)
        buffer_size = min(2 * self.thread_count, max_frame_count)
        with ThreadPoolExecutor(min(self.thread_count, buffer_size), "export") as executor:
            for result in executor.map(process, items, buffersize=buffer_size):
                self.on_frame()
                yield result
