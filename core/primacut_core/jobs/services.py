"""The clients of Redis and the storage, which are all that APIs and workers share."""

from primacut_core.jobs.reaper import Reaper
from primacut_core.jobs.scheduler import Scheduler
from primacut_core.jobs.store import JobStore
from primacut_core.jobs.workers import WorkerRegistry
from primacut_core.settings import Settings
from primacut_core.storage import open_storage


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = JobStore(settings)
        self.storage = open_storage(settings.storage_url)
        self.workers = WorkerRegistry(self.store)
        self.scheduler = Scheduler(self.store, self.workers)
        self.reaper = Reaper(self.store, self.storage, self.scheduler)
