"""What routes depend on: the process's shared objects, the caller, and the caller's job."""

from typing import Annotated

from fastapi import Depends, Path, Request

from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.services import Services
from primacut_core.jobs.store import JobStore, NoSuchJobError
from primacut_core.settings import Settings
from primacut_service.auth.sessions import SessionStore
from primacut_service.concurrency import ConcurrencyLimits
from primacut_service.events import JobWatcher
from primacut_service.uploads.probe import VideoProber


class ApiContext:
    """The objects that all requests of one API process share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.services = Services(settings)
        self.store, self.storage = self.services.store, self.services.storage
        self.sessions = SessionStore(self.store)
        self.watcher = JobWatcher(self.store)
        self.prober = VideoProber(settings)
        self.limits = ConcurrencyLimits()


async def _get_context(request: Request) -> ApiContext:
    return request.app.state.context


async def _get_owner(request: Request) -> str:
    return request.state.caller.owner


Context = Annotated[ApiContext, Depends(_get_context)]
Owner = Annotated[str, Depends(_get_owner)]


def get_owned_record(store: JobStore, owner: str, job_id: str) -> JobRecord:
    """Raise the same error for another owner's job as for one that does not exist."""
    record = store.get(job_id)
    if record is None or not record.is_visible or record.owner != owner:
        raise NoSuchJobError
    return record


def _get_path_record(
    job_id: Annotated[str, Path(alias="id")], owner: Owner, context: Context
) -> JobRecord:
    return get_owned_record(context.store, owner, job_id)


OwnedRecord = Annotated[JobRecord, Depends(_get_path_record)]
