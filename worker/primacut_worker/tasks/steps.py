"""Runs one step of a job against the storage."""

from contextlib import ExitStack, closing
from functools import cached_property, partial
from tempfile import TemporaryFile

from primacut_core.jobs import keys
from primacut_core.jobs.backup import load_snapshot
from primacut_core.jobs.lifecycle import load_options
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.step_transitions import Claim, StepResult
from primacut_core.network.download import download_url, get_url_file_name
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import MANIFEST_NAME
from primacut_core.stages import ARCHIVE, DOWNLOAD, EXPORT, INDEX
from primacut_core.storage.base import Storage
from primacut_worker.exporters import ExportContext, write_export
from primacut_worker.pipeline import Pipeline
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.tasks.heartbeat import Heartbeat
from primacut_worker.tasks.job_storage import JobStorage
from primacut_worker.tasks.mask_archive import create_archive, read_member_blocks
from primacut_worker.tasks.scratch import create_scratch_directory


class StepExecutor:
    """Keeps the latest job open, so that its consecutive steps share a source and a decoder."""

    def __init__(self, storage: Storage, loader: MethodLoader) -> None:
        self._storage, self._loader = storage, loader
        self._session: _JobSession | None = None

    def run_step(self, record: JobRecord, claim: Claim, heartbeat: Heartbeat) -> StepResult:
        if self._session is None or not self._session.is_same_run(record):
            self.release_job()
            self._session = _JobSession(self._storage, self._loader, record)
        return self._session.run_step(record, claim, heartbeat)

    def release_job(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


class _JobSession(ExitStack):
    def __init__(self, storage: Storage, loader: MethodLoader, record: JobRecord) -> None:
        super().__init__()
        self._storage, self._loader, self._record = storage, loader, record
        self._job = JobStorage(storage, record, self._record_progress, self._verify_lease)

    def is_same_run(self, record: JobRecord) -> bool:
        run_token = self._record.execution.run_token
        return record.id == self._record.id and record.execution.run_token == run_token

    def run_step(self, record: JobRecord, claim: Claim, heartbeat: Heartbeat) -> StepResult:
        self._record = self._job.record = record
        self._heartbeat = heartbeat
        handlers = {DOWNLOAD: self._download, ARCHIVE: self._archive, EXPORT: self._export}
        return handlers.get(claim.step.stage, self._run_pipeline_step)(claim)

    def _run_pipeline_step(self, claim: Claim) -> StepResult:
        outcome = self._pipeline.run_step(claim.step)
        if claim.step.stage.scope == "chunk":
            return StepResult(frame_count=outcome.frame_count)
        return StepResult(
            frames_total=outcome.frame_count,
            chunk_count=outcome.chunk_count,
            first_frame=outcome.first_frame if claim.step.stage == INDEX else None,
        )

    def _download(self, _: Claim) -> StepResult:
        """Store the video: from `source_url`, or else as a copy of the parent's."""
        settings, url = self._loader.settings, self._record.options.source_url
        if url is None:
            self._copy_parent_files()
            return StepResult()
        key = keys.format_source_key(self._record.id)
        source_digest = download_url(
            url,
            partial(self._job.create_object, key, settings.max_upload_bytes),
            settings,
            private_hosts=settings.source_private_hosts,
            on_progress=self._record_progress,
        )
        with closing(self._job.open_source(self._loader, key, get_url_file_name(url))) as source:
            return StepResult(video=source.info, source_digest=source_digest)

    def _copy_parent_files(self) -> None:
        assert self._parent is not None
        key_formatters = [keys.format_source_key]
        background = self._record.background_file
        if background and background == self._parent.background_file:
            key_formatters.append(lambda job_id: keys.format_background_key(job_id, background.id))
        for format_key in key_formatters:
            self._verify_lease()
            self._storage.copy(
                format_key(self._parent.id), format_key(self._record.id), self._record_progress
            )

    def _archive(self, claim: Claim) -> StepResult:
        with TemporaryFile() as file, TemporaryFile() as offsets_file:
            with create_archive(file, offsets_file) as writer:
                header = self._pipeline.archive(writer.write_member)
            self._job.upload_file(file, keys.format_output_key(claim.job_id, "masks", claim.token))
            offsets_key = keys.format_mask_offsets_key(claim.job_id, claim.token)
            self._job.upload_file(offsets_file, offsets_key)
        return StepResult(warnings=header.warnings, summary=header.summary)

    def _export(self, claim: Claim) -> StepResult:
        record, job, format_name = self._record, self._job, claim.step.part
        output, masks_token = record.outputs[format_name], record.outputs["masks"].token or 0
        read_blocks = partial(
            read_member_blocks,
            job.open_object(keys.format_output_key(record.id, "masks", masks_token)),
            job.open_object(keys.format_mask_offsets_key(record.id, masks_token)),
        )
        with create_scratch_directory() as directory, ExitStack() as stack:
            with (directory / MANIFEST_NAME).open("wb") as manifest_file:
                manifest_file.writelines(read_blocks(record.frames_total or 0))
            background_source = None
            if background := output.background_file:
                key = keys.format_background_key(record.id, background.id)
                background_source = job.open_source(self._loader, key, background.name)
                stack.callback(background_source.close)
            context = ExportContext(
                manifest_path=directory / MANIFEST_NAME,
                read_mask=lambda index: b"".join(read_blocks(index - record.first_frame)),
                source=self._pipeline.source,
                read_frames=self._pipeline.read_frames,
                seek_point=self._pipeline.layout.chunks[0].seek_point,
                background=output.background,
                background_source=background_source,
                class_name=output.class_name,
                thread_count=self._loader.threads.count,
                on_frame=self._count_frame,
                on_progress=self._record_progress,
            )
            path = directory / FORMATS[format_name].file_name
            write_export(format_name, context, path)
            with path.open("rb") as file:
                job.upload_file(file, keys.format_output_key(record.id, format_name, claim.token))
        return StepResult()

    @cached_property
    def _pipeline(self) -> Pipeline:
        pipeline = self._job.create_pipeline(self._loader, self)
        pipeline.options = load_options(self._storage, self._record)
        pipeline.on_frame, pipeline.on_progress = self._count_frame, self._record_progress
        if self._parent:
            pipeline.parent = JobStorage(self._storage, self._parent, self._record_progress)
        return pipeline

    @cached_property
    def _parent(self) -> JobRecord | None:
        """The parent's objects remain until this job ends, even if the parent is deleted."""
        parent_id = self._record.options.parent_job_id
        if parent_id is None or self._record.is_terminal:
            return None
        return load_snapshot(self._storage, parent_id)

    # Open files and the pipeline outlive a step, so they reach its heartbeat through these.
    def _record_progress(self) -> None:
        self._heartbeat.record_progress()

    def _count_frame(self) -> None:
        self._heartbeat.count_frame()

    def _verify_lease(self) -> None:
        self._heartbeat.verify_lease()
