"""The interface between the pipeline and a segmentation method.

A video is decoded twice, one chunk at a time. `analyze` summarizes each chunk, `track` joins the
summaries into a plan for each chunk, and `segment` turns a chunk and its plan into masks.
Summaries and plans are `Artifact`s, which the pipeline serializes; a frame is identified by `pts`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from primacut_models.ops.frames import Frame
from primacut_models.ops.parallel import FrameThreadPool
from primacut_models.tracking.artifacts import Artifact, ChunkAnalysis


@dataclass(frozen=True)
class InferenceContext:
    device: str
    """`cpu`, `cuda` or `cuda:N`."""
    threads: FrameThreadPool
    cache_directory: Path
    backbone_directory: Path | None


@dataclass(frozen=True)
class Prompt:
    """One object on one frame. Coordinates are display pixels."""

    pts: int
    label: int
    box: tuple[float, float, float, float] | None = None
    """x, y, width, height."""
    points: tuple[tuple[float, float], ...] = ()
    negative_points: tuple[tuple[float, float], ...] = ()
    mask: np.ndarray | None = None
    """(height, width) bool, at display size. Masks on one frame do not overlap."""
    frame_index: int = 0
    """The frame's index in the source, for error messages."""


class PromptError(ValueError):
    """A prompt cannot be applied to this video; the message names the prompt and the cause."""


@dataclass(frozen=True)
class TrackRequest:
    prompts: Sequence[Prompt]
    """Validated, and sorted by `pts` and label."""
    prompt_mode: Literal["select", "correct"]
    """`correct` if the job has no prompts."""
    read_frames: Callable[[Iterable[int]], Iterator[Frame]]
    """Decodes the frames with these ascending `pts`."""
    on_progress: Callable[[], object]
    """Called at least every few seconds. It may raise, to stop the stage."""
    skipped_shot_pts: Set[int] = frozenset()
    """The first `pts` of the shots that `segment` is not called for, which need no plan."""


class ObjectResult(NamedTuple):
    label: int
    pixel_count: int
    box: tuple[int, int, int, int]
    """x, y, width, height in display pixels."""
    confidence: float


class FrameResult(NamedTuple):
    pts: int
    labels: np.ndarray
    """(height, width) uint8 at display size; 0 is background."""
    confidence: float
    objects: tuple[ObjectResult, ...]
    """The objects present in `labels`."""
    lost_labels: tuple[int, ...] = ()
    """Objects that the plan expects in this frame, but that were not found."""


class Method[Config, Analysis: ChunkAnalysis, Plan: Artifact](Protocol):
    analysis_type: type[Analysis]
    plan_type: type[Plan]

    def analyze(self, frames: Iterable[Frame], config: Config, *, object_count: int) -> Analysis:
        """Summarize one chunk. Prompts play no part, so a child job can reuse the result."""

    def track(
        self,
        analyses: Sequence[Analysis],
        config: Config,
        request: TrackRequest,
        *,
        object_count: int,
    ) -> Iterator[Plan]:
        """Yield one plan for each chunk. `analyses` loads an item on access: do not keep them all.

        A shot's masks depend on no other shot's prompts.
        """

    def segment(self, frames: Iterable[Frame], plan: Plan, config: Config) -> Iterator[FrameResult]:
        """Yield a result for each frame that is not an overlap frame, in order.

        It is called once for each shot of the chunk, with only that shot's frames.
        """
