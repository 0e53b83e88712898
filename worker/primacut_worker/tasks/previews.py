"""Serves prompt previews on a thread of their own, concurrently with the process's steps."""

import secrets
import time
from contextlib import ExitStack

from primacut_core.jobs.previews import PreviewRequest, serve_next_preview
from primacut_core.jobs.services import Services
from primacut_core.jobs.store import NoSuchJobError
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.pipeline.preview import PromptPreviewer
from primacut_worker.tasks.job_storage import JobStorage

# A job's cached frames are discarded this long after its latest preview.
CACHE_TTL_SECONDS = 600


class PreviewServer:
    def __init__(self, services: Services, loader: MethodLoader) -> None:
        self._services, self._loader = services, loader
        self._previewer = PromptPreviewer(loader)
        self._server_id = secrets.token_hex(8)
        self._last_used_at: dict[str, float] = {}

    def serve_next_request(self) -> None:
        serve_next_preview(self._services, self._server_id, self._render_preview)
        for job_id, last_used_at in list(self._last_used_at.items()):
            if time.monotonic() - last_used_at > CACHE_TTL_SECONDS:
                self._previewer.discard(job_id)
                del self._last_used_at[job_id]

    def _render_preview(self, request: PreviewRequest) -> bytes:
        record = self._services.store.get(request.job_id)
        if record is None or not record.is_visible:
            raise NoSuchJobError
        self._last_used_at[record.id] = time.monotonic()
        with ExitStack() as stack:
            pipeline = JobStorage(self._services.storage, record).create_pipeline(
                self._loader, stack
            )
            return self._previewer.render_mask(
                pipeline, record.id, request.frame_index, request.prompts, request.prompt_mode
            )
