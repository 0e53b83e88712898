"""Liveness and readiness probes."""

from fastapi import APIRouter
from pydantic import BaseModel

from primacut_core.errors import UnavailableError
from primacut_service.dependencies import Context
from primacut_service.problems import describe_problems

router = APIRouter(tags=["operation"])


class Health(BaseModel):
    status: str


@router.get("/healthz")
async def check_liveness() -> Health:
    """The API process responds."""
    return Health(status="alive")


@router.get("/readyz", responses=describe_problems(422, 503))
def check_readiness(context: Context, require_worker: bool = True) -> Health:
    """Redis and the storage are reachable and, unless `require_worker` is false, a worker runs."""
    context.storage.check()
    workers = context.services.workers.list_workers()  # Also checks Redis.
    if require_worker and not workers:
        raise UnavailableError("no_worker", "no worker is running")
    return Health(status="ready")
