"""`primacut segment` in this process."""

from contextlib import closing
from pathlib import Path

from primacut.cli.progress import DOWNLOAD_STAGE, show_model_logs
from primacut.cli.results import Result, list_export_formats
from primacut.cli.runner import Outcome, Task
from primacut.local import LocalJob, get_shared_loader, open_source
from primacut.urls import download_video
from primacut_core.errors import PrimacutError, VideoError
from primacut_core.schemas.options import Options
from primacut_worker.layout import build_chunk_layout

# The packet count can exceed the count of decoded frames by this much.
FRAME_COUNT_TOLERANCE = 2


class LocalRunner:
    can_reuse_masks = True

    def __init__(self, options: Options, background_path: Path | None) -> None:
        """Raises before any video is read if the background or the device is unusable."""
        show_model_logs()
        self._options, self._background_path = options, background_path
        self._loader = get_shared_loader()
        self._loader.device  # noqa: B018
        if background_path:
            try:
                open_source(self._loader, background_path).close()
            except VideoError as error:
                raise PrimacutError("invalid_option", f"background_file: {error}") from None

    def run_task(self, task: Task) -> Outcome:
        report_progress, outcome = task.report_progress, Outcome()
        path = task.video.path or download_video(
            str(task.video.url),
            task.scratch_directory,
            lambda byte_count: report_progress(DOWNLOAD_STAGE, byte_count // 10**6, None),
        )
        scratch = task.scratch_directory
        with LocalJob(self._loader, path, self._options, scratch_directory=scratch) as job:
            if task.missing_exports is None:
                job.write_masks(task.directory, report_progress)
            for name in task.missing_exports or list_export_formats(self._options.formats):
                try:
                    job.write_export(name, task.directory, report_progress, self._background_path)
                except Exception as error:
                    outcome.export_errors[name] = error
        return outcome

    def has_geometry(self, path: Path, result: Result) -> bool:
        header = result.header
        with closing(open_source(self._loader, path)) as source:
            frame_count = build_chunk_layout(source, header.options).expected_frame_count
            return (source.info.width, source.info.height) == (header.width, header.height) and (
                0 <= frame_count - len(result.frame_indices) <= FRAME_COUNT_TOLERANCE
            )
