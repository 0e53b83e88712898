"""The artifacts that the pipeline itself passes between stages, and the keys of all artifacts."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from primacut_core.schemas.manifest import FrameEntry, Shot
from primacut_core.stages import ANALYZE, INDEX, PLAN_ARTIFACT_PREFIX, SEGMENT, TRACK, Step
from primacut_core.video.chunks import SeekPoint
from primacut_core.video.info import VideoInfo
from primacut_worker.layout import ChunkLayout
from primacut_worker.pipeline.postprocessing import Postprocessing
from primacut_worker.pipeline.store import ArtifactKey


class JobIndex(BaseModel):
    """The result of `index`."""

    video: VideoInfo
    layout: ChunkLayout
    analysis_key: str
    """Equal for two jobs on one source if their analyses are interchangeable."""
    truncation_detail: str | None
    skipped_file_names: list[str]


class SeekIndex(BaseModel):
    seek_points: list[SeekPoint]


class ChunkFrames(BaseModel):
    """The part of a chunk's analysis that the pipeline reads."""

    frame_pts: list[int]
    shot_start_pts: list[int]
    corrupt_pts: list[int]


class Timeline(BaseModel):
    """The job's shots, and what determines the masks of each."""

    chunk_edges: list[int]
    """The index of each chunk's first frame, and then of the frame after the last."""
    shots: list[Shot]
    prompt_digests: list[str]
    """For each shot. With equal analyses, equal digests mean equal masks."""
    unprompted_shot_indices: list[int]
    """The shots that are empty because `prompt_mode` is `select` and they have no prompt."""
    postprocessing: Postprocessing
    has_palette_masks: bool


class ShotSpan(NamedTuple):
    """The frames of one shot that lie in one chunk."""

    action: Literal["segment", "reuse", "empty"]
    first_index: int
    frame_pts: list[int]
    shot_start_pts: int
    shot_last_pts: int


class ChunkSchedule(BaseModel):
    """What `segment` does with each shot of a chunk."""

    spans: list[ShotSpan]
    corrupt_pts: set[int]
    needs_postprocessing: bool
    """Whether the parent's masks still need this job's `Postprocessing`."""
    needs_encoding: bool
    """Whether the parent's masks have the other PNG color type."""


class MaskRecord(BaseModel):
    """One frame's final result."""

    entry: FrameEntry
    png: bytes
    found_labels: tuple[int, ...]
    """The labels that the method produced, before postprocessing."""
    lost_labels: tuple[int, ...]
    is_corrupt: bool


JOB_INDEX_KEY = ArtifactKey(Step(INDEX), "index", JobIndex)
SEEK_INDEX_KEY = ArtifactKey(Step(INDEX), "seek-index", SeekIndex)
TIMELINE_KEY = ArtifactKey(Step(TRACK), "timeline", Timeline)


def get_frames_key(chunk_index: int) -> ArtifactKey[ChunkFrames]:
    return ArtifactKey(Step(ANALYZE, str(chunk_index)), f"frames-{chunk_index}", ChunkFrames)


def get_analysis_key[Value: BaseModel](
    chunk_index: int, value_type: type[Value]
) -> ArtifactKey[Value]:
    return ArtifactKey(Step(ANALYZE, str(chunk_index)), f"analysis-{chunk_index}", value_type)


def get_schedule_key(chunk_index: int) -> ArtifactKey[ChunkSchedule]:
    return ArtifactKey(Step(TRACK), f"{PLAN_ARTIFACT_PREFIX}schedule-{chunk_index}", ChunkSchedule)


def get_plan_key[Value: BaseModel](chunk_index: int, value_type: type[Value]) -> ArtifactKey[Value]:
    return ArtifactKey(Step(TRACK), f"{PLAN_ARTIFACT_PREFIX}{chunk_index}", value_type)


def get_masks_key(chunk_index: int) -> ArtifactKey[MaskRecord]:
    return ArtifactKey(Step(SEGMENT, str(chunk_index)), f"masks-{chunk_index}", MaskRecord)
