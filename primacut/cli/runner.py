"""The interface between `primacut segment` and what computes a result: this process or a server."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from primacut.cli.inputs import Video
from primacut.cli.progress import ReportProgress
from primacut.cli.results import Result


@dataclass(frozen=True)
class Task:
    video: Video
    directory: Path
    """Gets the masks, the manifest and the exports."""
    scratch_directory: Path
    report_progress: ReportProgress
    missing_exports: Sequence[str] | None = None
    """If set, `directory` already has the masks and the manifest, and needs only these formats."""


@dataclass
class Outcome:
    export_errors: dict[str, Exception] = field(default_factory=dict)
    """By format name. A failed export leaves no file."""
    job_id: str | None = None


class Runner(Protocol):
    can_reuse_masks: bool
    """Whether it accepts a task with `missing_exports`."""

    def run_task(self, task: Task) -> Outcome: ...

    def has_geometry(self, path: Path, result: Result) -> bool:
        """False if the video at `path` is known to differ from `result` in size or frame count."""
