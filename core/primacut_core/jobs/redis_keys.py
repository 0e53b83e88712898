"""The names of Redis keys. They are a stored format: do not change the strings."""

DUE = "primacut:due"
FAILING_CLEANUPS = "primacut:failing-cleanups"
OWNERS = "primacut:owners"
PREVIEW_REQUESTS = "primacut:preview:requests"
TOTALS = "primacut:totals"
WEBHOOKS = "primacut:webhooks"
WORKERS = "primacut:workers"


def format_job_key(job_id: str) -> str:
    """The record. Its changes are published on the channel of the same name."""
    return f"primacut:job:{job_id}"


def format_heartbeat_key(job_id: str, token: int) -> str:
    return f"primacut:heartbeat:{job_id}:{token}"


def format_listing_key(owner: str, status: str | None) -> str:
    return f"primacut:list:{status or 'all'}:{owner}"


def format_ready_key(owner: str) -> str:
    return f"primacut:ready:{owner}"


def format_status_key(status: str) -> str:
    return f"primacut:status:{status}"


def format_idempotency_key(owner: str, key_digest: str) -> str:
    return f"primacut:idempotency:{key_digest}:{owner}"


def format_preview_queue_key(server_id: str) -> str:
    return f"{PREVIEW_REQUESTS}:{server_id}"


def format_preview_affinity_key(job_id: str) -> str:
    return f"primacut:preview:affinity:{job_id}"


def format_preview_reply_key(request_id: str) -> str:
    return f"primacut:preview:reply:{request_id}"
