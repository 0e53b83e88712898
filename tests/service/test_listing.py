"""Listing and waiting for jobs. No worker runs, so jobs stay queued until they are cancelled."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from primacut import Client, ServerError
from tests.support.api import get_problem
from tests.support.cluster import LocalCluster


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("listing")) as cluster:
        cluster.start_redis()
        cluster.start_api()
        yield cluster


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client
        for job in list(client.jobs()):
            client.delete(job)


def submit_jobs(client, job_count):
    return [client.submit(f"http://127.0.0.1:9/{index}").id for index in range(job_count)]


def test_listing_pages_through_several_statuses(server, client):
    job_ids = submit_jobs(client, 7)
    for job_id in job_ids[::2]:
        client.cancel(job_id)
    for status in ("Cancelled,queued", ["queued", "cancelled", "failed"], ""):
        listed_ids, cursor = [], ""
        while cursor is not None:
            query = {"status": status, "limit": 3, "cursor": cursor}
            page = httpx.get(f"{server.url}/jobs", params=query).json()
            listed_ids += [job["id"] for job in page["jobs"]]
            cursor = page["next_cursor"]
        assert listed_ids == job_ids[::-1]
    assert [job.id for job in client.jobs(["queued", "failed"])] == job_ids[1::2][::-1]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("status=uploading", "status"),
        ("staus=failed", "staus"),
        ("wait=5", "wait"),
        ("id=1&status=failed", "status"),
        ("id=" + ",".join(map(str, range(101))), "id"),
    ],
)
def test_listing_refuses_invalid_parameter(server, query, name):
    response = httpx.get(f"{server.url}/jobs?{query}")
    assert get_problem(response) == (422, "invalid_request")
    assert name in response.json()["detail"]


def test_long_poll_returns_at_timeout_or_deletion(server, client):
    (job_id,) = submit_jobs(client, 1)
    url = f"{server.url}/jobs/{job_id}"
    assert httpx.get(url, params={"wait": 0.1}).json()["status"] == "queued"
    with ThreadPoolExecutor() as executor:
        poll = executor.submit(httpx.get, url, params={"wait": 600}, timeout=60)
        client.delete(job_id)
        assert get_problem(poll.result()) == (404, "not_found")


def test_as_completed_yields_each_job_when_it_ends(client):
    job_ids = submit_jobs(client, 105)  # More than one request holds.
    with pytest.raises(TimeoutError, match="105"):
        next(client.as_completed(job_ids, timeout=0.1))
    completed = client.as_completed(job_ids)
    for index in (104, 3, 50):
        client.cancel(job_ids[index])
        assert next(completed).id == job_ids[index]


def test_as_completed_reports_missing_job_last(client):
    deleted_id, cancelled_id = submit_jobs(client, 2)
    client.delete(deleted_id)
    client.cancel(cancelled_id)
    completed = client.as_completed([deleted_id, cancelled_id, cancelled_id])
    assert next(completed).status == "cancelled"
    with pytest.raises(ServerError, match=deleted_id):
        next(completed)
