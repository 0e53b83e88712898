"""Webhook delivery, as the Standard Webhooks specification defines it."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import httpx
import structlog
from standardwebhooks.webhooks import Webhook

from primacut_core.jobs import redis_keys
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.store import JobStore, NoSuchJobError, UnreadableRecordError
from primacut_core.jobs.webhook_secrets import get_signing_secret
from primacut_core.network.addresses import PrivateAddressError
from primacut_core.network.requests import open_response

logger = structlog.get_logger()

# The delay after each failed attempt: about a day in all.
RETRY_DELAYS_SECONDS = (2, 10, 60, 300, 1800, 7200, 18_000, 28_800, 28_800)
ATTEMPT_TIMEOUT_SECONDS = 20
# Another worker repeats an attempt whose outcome was not recorded by then.
ATTEMPT_LEASE_SECONDS = 60


def deliver_due_webhooks(store: JobStore) -> None:
    for job_id in store.iterate_due_job_ids(redis_keys.WEBHOOKS, store.get_time()):
        with suppress(NoSuchJobError, UnreadableRecordError):
            record, is_claimed = store.update(job_id, _claim_delivery)
            if is_claimed:
                _attempt_delivery(store, record)


def _claim_delivery(record: JobRecord, now: float) -> bool:
    if record.webhook is None or record.webhook.next_attempt_at > now:
        return False
    record.webhook.next_attempt_at = now + ATTEMPT_LEASE_SECONDS
    record.webhook.attempt_count += 1
    return True


def _attempt_delivery(store: JobStore, record: JobRecord) -> None:
    secret = get_signing_secret(store.settings, record)
    outcome, is_final = "this worker has no PRIMACUT_WEBHOOK_SECRET", False
    try:
        if secret:
            status = _post_event(store, record, secret)
            outcome, is_final = f"HTTP {status}", 200 <= status < 300 or status == 410
    except PrivateAddressError:
        outcome, is_final = "refused: the address is not public", True
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        outcome = type(error).__name__
    logger.info("webhook", job=record.id, outcome=outcome)

    def record_outcome(current: JobRecord, now: float) -> None:
        delivery = current.webhook
        if is_final or not delivery or delivery.attempt_count > len(RETRY_DELAYS_SECONDS):
            current.webhook = None
        else:
            delivery.next_attempt_at = now + RETRY_DELAYS_SECONDS[delivery.attempt_count - 1]

    store.update(record.id, record_outcome)


def _post_event(store: JobStore, record: JobRecord, secret: str) -> int:
    job = store.build_job_responses(record)[0].model_dump(mode="json")
    body = json.dumps(
        {"type": f"job.{record.status}", "timestamp": job["finished_at"], "data": job}
    )
    message_id, now = f"msg_{record.id}", datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }
    with open_response(
        "POST",
        httpx.URL(str(record.options.webhook)),
        headers=headers,
        content=body,
        private_hosts=store.settings.webhook_private_hosts,
        timeout_seconds=ATTEMPT_TIMEOUT_SECONDS,
    ) as response:
        return response.status_code
