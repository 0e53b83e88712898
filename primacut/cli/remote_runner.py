"""`primacut segment --server`: the same files as a local run, computed by a server."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from primacut.cli.results import Result, list_export_formats
from primacut.cli.runner import Outcome, Task
from primacut.client import Client
from primacut_core.errors import PrimacutError
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.job import Job


class RemoteRunner:
    can_reuse_masks = False

    def __init__(self, client: Client, option_values: Mapping[str, Any]) -> None:
        """Only `option_values` are sent, so that a child job inherits the other options."""
        self._client, self._option_values = client, option_values

    def run_task(self, task: Task) -> Outcome:
        job = self._run_job(task)
        archive_path = task.scratch_directory / FORMATS["masks"].file_name
        self._client.download(job, archive_path)
        with ZipFile(archive_path) as archive:
            archive.extractall(task.directory)
        archive_path.unlink()
        outcome = Outcome(job_id=job.id)
        for name in list_export_formats(job.options.formats):
            try:
                # `Client.download` would run a failed export a second time.
                if error := job.outputs[name].error:
                    raise PrimacutError(error.code, error.detail)
                self._client.download(job, task.directory / FORMATS[name].file_name, name)
            except (PrimacutError, OSError) as error:
                outcome.export_errors[name] = error
        return outcome

    def has_geometry(self, path: Path, result: Result) -> bool:  # noqa: ARG002
        return True  # The client alone has no video decoder.

    def _run_job(self, task: Task) -> Job:
        def report_job(job: Job) -> None:
            stage = "queued" if job.status == "queued" else "masks"
            task.report_progress(stage, job.progress.frames_done, job.progress.frames_total)

        task.report_progress("uploading", 0, None)
        job = self._client.submit(task.video.path or task.video.url, **self._option_values)
        try:
            return self._client.wait(job, on_progress=report_job)
        except KeyboardInterrupt:
            with suppress(PrimacutError):
                self._client.cancel(job)
            raise
