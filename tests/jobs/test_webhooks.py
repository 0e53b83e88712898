"""Webhook delivery. Only the test's own loopback receiver is ever connected to."""

import base64

import pytest
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from primacut_core.jobs import lifecycle
from primacut_core.jobs.webhook_secrets import derive_webhook_secret
from primacut_worker.tasks import webhooks
from tests.support.cluster import wait_until
from tests.support.http_server import serve_http
from tests.support.jobs import read_output, submit_job

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
WORKER_SETTINGS = {"webhook_secret": SECRET, "webhook_private_hosts": "127.0.0.1"}


def verify_request(secret, request):
    return Webhook(secret).verify(request.body, dict(request.headers))


def deliver_cancellation(cluster, services, url, owner="local"):
    """Cancel a new job, and make delivery attempts until no more are scheduled."""
    job = submit_job(services, owner=owner, source_url="https://videos.test/a.mp4", webhook=url)
    lifecycle.cancel_job(services, job.id)
    store = cluster.services(**WORKER_SETTINGS).store
    wait_until(lambda: webhooks.deliver_due_webhooks(store) or not store.get(job.id).webhook)


def test_webhook_is_signed_retried_and_absent_from_logs_and_archives(cluster, clip):
    services, worker = cluster.services(**WORKER_SETTINGS), cluster.start_worker(**WORKER_SETTINGS)
    statuses = [500, 204]
    with serve_http(lambda request: request.send(statuses.pop(0))) as receiver:
        url = f"{receiver.url}/t0ken"
        job = submit_job(services, clip, quality="fast", webhook=url, metadata={"asset": 7})
        archive = read_output(services, job)
        wait_until(lambda: not services.store.get(job.id).webhook)
    first, second = (verify_request(SECRET, request) for request in receiver.requests)
    assert first == second
    assert (first["type"], first["data"]["id"]) == ("job.succeeded", job.id)
    assert first["data"]["metadata"] == {"asset": 7}
    assert first["data"]["summary"]["frame_count"] == 6
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1
    assert b"t0ken" not in worker.log.read_bytes() + archive


def test_with_api_keys_only_the_owners_secret_verifies(cluster):
    services = cluster.services(webhook_secret=SECRET, api_keys="local:key-1,bob:key-2")
    with serve_http(lambda request: request.send(204)) as receiver:
        deliver_cancellation(cluster, services, receiver.url)
    (request,) = receiver.requests
    payload = verify_request(derive_webhook_secret(services.settings, "local"), request)
    assert payload["type"] == "job.cancelled"
    for other_secret in SECRET, derive_webhook_secret(services.settings, "bob"):
        with pytest.raises(WebhookVerificationError):
            verify_request(other_secret, request)


@pytest.mark.parametrize(
    ("host", "status", "expected_count"),
    [("127.0.0.1", 500, 10), ("127.0.0.1", 410, 1), ("localhost", 204, 0)],
)
def test_attempt_count(cluster, monkeypatch, host, status, expected_count):
    monkeypatch.setattr(webhooks, "RETRY_DELAYS_SECONDS", (0,) * len(webhooks.RETRY_DELAYS_SECONDS))
    with serve_http(lambda request: request.send(status)) as receiver:
        url = f"http://{host}:{receiver.server_port}/"
        deliver_cancellation(cluster, cluster.services(webhook_secret=SECRET), url)
    assert len(receiver.requests) == expected_count
