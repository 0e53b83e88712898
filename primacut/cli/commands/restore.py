"""`primacut restore`."""

import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from primacut.launcher.data_directory import DataDirectory
from primacut.launcher.redis_server import get_redis_url, start_redis
from primacut.launcher.supervisor import ProcessSupervisor, StopRequestedError
from primacut_core.errors import PrimacutError
from primacut_core.jobs.backup import restore
from primacut_core.jobs.services import Services
from primacut_core.settings import Settings, load_settings


def run_command(*, data_path: Path | None) -> int:
    settings = load_settings()
    outcome_counts: Counter[str] = Counter()
    with ExitStack() as stack:
        if data_path or not (settings.redis_url and settings.storage_url):
            settings = _open_data_directory(DataDirectory.from_flag(data_path), settings, stack)
        services = Services(settings)
        for job_id, outcome in restore(services.store, services.storage):
            outcome_counts[outcome] += 1
            if outcome in ("unfinished", "unreadable"):
                print(f"{job_id}: {outcome}; its files are left as they are", file=sys.stderr)
    print(
        f"restored {outcome_counts['restored']} jobs; Redis already had {outcome_counts['known']}"
    )
    return int(outcome_counts["unreadable"] > 0)


def _open_data_directory(data: DataDirectory, settings: Settings, stack: ExitStack) -> Settings:
    """The settings that `primacut serve` uses with `data`. Starts Redis if that is not running."""
    if not (data.path if settings.storage_url else data.storage_path).is_dir():
        raise PrimacutError(
            "wrong_usage",
            f"{data.path} is not a data directory of `primacut serve`; pass --data, or set "
            "PRIMACUT_REDIS_URL and PRIMACUT_STORAGE_URL",
        )
    redis_url = settings.redis_url
    if not redis_url and (lock := data.try_lock()):
        stack.callback(lock.release)
        supervisor = stack.enter_context(ProcessSupervisor(is_disk_full=lambda: False))
        try:
            start_redis(data, settings, supervisor)
        except StopRequestedError:
            raise KeyboardInterrupt from None
    return settings.model_copy(
        update={
            "redis_url": redis_url or get_redis_url(data),
            "storage_url": settings.storage_url or data.storage_path.as_uri(),
        }
    )
