"""One job's objects in the storage: its artifact store, and a pipeline on top of it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

from primacut_core.jobs import keys
from primacut_core.jobs.record import JobRecord
from primacut_core.stages import Step
from primacut_core.storage.base import BLOCK_BYTES, MissingObjectError, Storage, Upload
from primacut_core.video.info import VideoInfo
from primacut_core.video.opening import open_file
from primacut_core.video.source import Source
from primacut_worker.pipeline import Pipeline
from primacut_worker.pipeline.loader import MethodLoader


@dataclass
class JobStorage:
    """Implements the pipeline's `ArtifactStore`."""

    storage: Storage
    record: JobRecord
    on_read: Callable[[], object] = lambda: None
    """Called before each fetch. It may raise, to stop the step."""
    before_write: Callable[[], object] = lambda: None
    """Called before an object is started and before it is committed. It may raise too."""

    def open(self, step: Step, name: str) -> IO[bytes]:
        if self.record.execution.run_token is None:  # Format version 1 retained no artifacts.
            raise FileNotFoundError(name)
        try:
            return self.open_object(keys.format_artifact_key(self.record, step, name))
        except MissingObjectError as error:
            raise FileNotFoundError(error.detail) from error

    def create(self, step: Step, name: str) -> AbstractContextManager[Upload]:
        return self.create_object(keys.format_artifact_key(self.record, step, name))

    def open_object(self, key: str) -> IO[bytes]:
        return self.storage.open(key, self.on_read)

    @contextmanager
    def create_object(self, key: str, max_size: int = 0) -> Iterator[Upload]:
        self.before_write()
        with self.storage.open_writer(key, max_size) as upload:
            yield upload
            self.before_write()

    def upload_file(self, file: IO[bytes], key: str) -> None:
        size = file.seek(0, 2)
        file.seek(0)
        with self.create_object(key, size) as upload:
            while block := file.read(BLOCK_BYTES):
                self.before_write()
                upload.write(block)

    def open_source(
        self, loader: MethodLoader, key: str, name: str, info: VideoInfo | None = None
    ) -> Source:
        opener = partial(self.open_object, key)
        return open_file(opener, name, loader.settings, threads=loader.decoder_threads, info=info)

    def create_pipeline(self, loader: MethodLoader, exit_stack: ExitStack) -> Pipeline:
        """Return a pipeline on this job. Closing `exit_stack` closes its source."""

        def open_job_source() -> Source:
            video = self.record.video
            assert video is not None
            key = keys.format_source_key(self.record.id)
            source = self.open_source(loader, key, video.name, video)
            exit_stack.callback(source.close)
            return source

        record = self.record
        return Pipeline(
            loader, record.options, open_job_source, self, source_digest=record.source_digest
        )
