"""The stage table, which the scheduler, the worker, the local runner and the progress figure read.

A stage runs as one step, or as one step for each chunk or output format. A stage starts when every
step of the preceding stage has completed.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

PLAN_ARTIFACT_PREFIX = "plan-"


@dataclass(frozen=True)
class Stage:
    name: str
    scope: Literal["video", "chunk", "format"]
    """The unit of work of one step."""
    needs_model: bool = False
    """The step loads the method's weights, and uses the GPU if the worker has one."""
    progress_weight: float = 0.0
    """The stage's relative cost per frame."""
    method_progress_weights: Mapping[str, float] = field(default_factory=dict, compare=False)
    """Overrides of `progress_weight`, by method name."""

    def get_progress_weight(self, method: str) -> float:
        return self.method_progress_weights.get(method, self.progress_weight)


DOWNLOAD = Stage("download", "video")
INDEX = Stage("index", "video")
ANALYZE = Stage(
    "analyze",
    "chunk",
    needs_model=True,
    progress_weight=1.0,
    method_progress_weights={"csnet-paper": 0.1, "aco": 17.0, "sam2": 0.05},
)
TRACK = Stage("track", "video", needs_model=True)
SEGMENT = Stage("segment", "chunk", needs_model=True, progress_weight=3.0)
ARCHIVE = Stage("archive", "video")
EXPORT = Stage("export", "format")

# In execution order. Only a job with a `source_url` starts at `download`.
STAGES = {
    stage.name: stage for stage in (DOWNLOAD, INDEX, ANALYZE, TRACK, SEGMENT, ARCHIVE, EXPORT)
}


class Step(NamedTuple):
    """One unit of work, named `index`, `analyze-3` or `export-cvat-video`."""

    stage: Stage
    part: str = ""
    """The chunk index or the format name; empty where the stage's scope is the video."""

    @classmethod
    def from_name(cls, name: str) -> Self:
        stage_name, _, part = name.partition("-")
        return cls(STAGES[stage_name], part)

    @property
    def chunk_index(self) -> int:
        return int(self.part)

    def __str__(self) -> str:
        return f"{self.stage.name}-{self.part}" if self.part else self.stage.name


def get_next_stage(stage: Stage) -> Stage | None:
    stages = list(STAGES.values())
    return next(iter(stages[stages.index(stage) + 1 :]), None)


def list_steps(stage: Stage, *, chunk_count: int = 0, formats: Iterable[str] = ()) -> list[Step]:
    """Return the steps of `stage`. The format `masks` has none: `archive` writes it."""
    match stage.scope:
        case "video":
            return [Step(stage)]
        case "chunk":
            return [Step(stage, str(chunk_index)) for chunk_index in range(chunk_count)]
        case "format":
            return [Step(stage, name) for name in formats if name != "masks"]


def is_retained_artifact(name: str) -> bool:
    """Whether a finished job keeps this artifact, for exports, prompt previews and child jobs."""
    return not name.startswith(PLAN_ARTIFACT_PREFIX)


def compute_frames_done(method: str, frame_counts: Mapping[str, int]) -> int:
    """Combine per-stage frame counts into one count that grows at about a constant rate.

    Args:
        method: The job's method name.
        frame_counts: The frames processed so far, by stage name. A missing stage counts as 0.
    """
    # Integer weights, so that equal counts give exactly that count.
    weights = {
        name: round(100 * stage.get_progress_weight(method)) for name, stage in STAGES.items()
    }
    weighted_sum = sum(weights[name] * count for name, count in frame_counts.items())
    return weighted_sum // sum(weights.values())
