import base64
import http.client

import httpx
import pytest

from primacut import Client
from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings
from primacut_service.auth.exposure import check_exposure
from primacut_service.auth.sessions import COOKIE_NAME
from tests.support.api import build_auth_headers, get_problem, run_extra_api
from tests.support.cluster import LocalCluster, wait_until
from tests.support.jobs import (
    BOUNDARY,
    FILE_HEAD,
    FORM_TYPE,
    post_job,
    read_status_code,
    start_upload,
)

API_KEYS = "ann:key-ann,ann:key-ann-2,bob:key-bob,cat:key-cat,dan:key-dan"
WEBHOOK_SECRET = base64.b64encode(bytes(range(32))).decode()
ANN, BOB, CAT, DAN = (build_auth_headers(f"key-{name}") for name in ("ann", "bob", "cat", "dan"))


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """It has no worker, so jobs stay queued."""
    with LocalCluster(tmp_path_factory.mktemp("keyed")) as cluster:
        cluster.start_redis()
        cluster.start_api(api_keys=API_KEYS, max_open_jobs=2, webhook_secret=WEBHOOK_SECRET)
        yield cluster


def sign_in(url, headers):
    """Return the Cookie header of a new session."""
    token = httpx.post(f"{url}/session", headers=headers).cookies[COOKIE_NAME]
    return {"Cookie": f"{COOKIE_NAME}={token}"}


def get_status_code(url, path, headers):
    """Unlike httpx, http.client sends `..` and `//` in a path as they are."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("GET", path, headers=headers)
    status_code = connection.getresponse().status
    connection.close()
    return status_code


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        ("0.0.0.0", {}),
        ("::", {}),
        ("", {}),
        ("example.test", {}),
        ("0.0.0.0", {"published_host": "0.0.0.0"}),
    ],
)
def test_non_loopback_host_requires_api_keys_or_allow_keyless(host, settings):
    with pytest.raises(PrimacutError, match="PRIMACUT_API_KEYS"):
        check_exposure(host, Settings(**settings))
    for fix in {"api_keys": API_KEYS}, {"allow_keyless": True}, {"published_host": "127.0.0.1"}:
        check_exposure(host, Settings(**settings | fix))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.test"},
        {"Host": "localhost.other.test:8000"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", **build_auth_headers("any")},
    ],
)
def test_keyless_server_refuses_cross_origin_requests(service, clip, headers):
    assert httpx.get(f"{service.url}/jobs", headers=headers).status_code == 403
    assert post_job(service.url, clip, headers=headers).status_code == 403
    assert httpx.get(f"{service.url}/jobs", headers={"Origin": service.url}).status_code == 200


def test_api_key_is_required_and_never_logged(keyed):
    invalid_credentials = (
        {},
        build_auth_headers("key-an"),
        build_auth_headers("ann:key-ann"),
        {"Cookie": f"{COOKIE_NAME}=key-ann"},
    )
    for path in ("/jobs", "/metrics", "/jobs?key=key-ann", "/session", "/webhook-secret", "//jobs"):
        for headers in invalid_credentials:
            assert get_status_code(keyed.url, path, headers) == 401
    assert get_status_code(keyed.url, "/jobs", ANN) == 200
    assert "key-an" not in keyed.api.log.read_text()


def test_public_prefix_exposes_only_static_files(keyed):
    assert get_status_code(keyed.url, "/web/index.html", {}) == 200
    for path in ("/web/../jobs", "/web/%2e%2e/jobs", "/web/../app.py", "/web/..%2fapp.py"):
        assert get_status_code(keyed.url, path, {}) == 404


def test_api_key_is_checked_before_body(keyed):
    assert read_status_code(start_upload(keyed.url)) == 401


def test_job_is_visible_only_to_its_owner(keyed, clip):
    job_id = post_job(keyed.url, clip, headers=ANN | {"Idempotency-Key": "k"}).json()["id"]
    url = f"{keyed.url}/jobs/{job_id}"
    for query in ({}, {"id": job_id}):
        assert httpx.get(f"{keyed.url}/jobs", params=query, headers=BOB).json()["jobs"] == []
    read_paths = ["", "/masks", "/masks/0.png", "/manifest", "/events", "/outputs/masks"]
    for method, path in [
        *(("GET", path) for path in read_paths),
        *(("POST", path) for path in ("/cancel", "/outputs/coco", "/prompt-preview")),
        ("DELETE", ""),
    ]:
        assert httpx.request(method, url + path, headers=BOB).status_code == 404
    child = httpx.post(f"{keyed.url}/jobs", json={"parent_job_id": job_id}, headers=BOB)
    assert get_problem(child) == (404, "not_found")
    assert httpx.delete(f"{keyed.url}/uploads/k", headers=BOB).status_code == 204
    assert httpx.get(url, headers=build_auth_headers("key-ann-2")).json()["status"] == "queued"


def test_active_jobs_are_limited_per_owner(keyed, clip):
    responses = [post_job(keyed.url, clip, headers=CAT) for _ in range(3)]
    assert [response.status_code for response in responses] == [202, 202, 429]
    assert int(responses[2].headers["retry-after"]) > 0
    httpx.post(f"{keyed.url}{responses[0].headers['location']}/cancel", headers=CAT)
    assert post_job(keyed.url, clip, headers=CAT).status_code == 202


def test_session_cookie_works_only_from_same_origin(keyed):
    with httpx.Client(base_url=keyed.url) as browser:
        cookie = browser.post("/session", headers=BOB).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=strict" in cookie
        assert browser.get("/session").json()["owner"] == "bob"
        assert browser.get("/jobs", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403


def test_sign_out_ends_only_that_session_on_server(keyed):
    first, second = sign_in(keyed.url, BOB), sign_in(keyed.url, BOB)
    assert first != second
    redis = keyed.services().store.redis
    stored = "".join(key + redis.get(key) for key in redis.keys("primacut:session:*"))
    assert "bob" in stored
    assert first["Cookie"].partition("=")[2] not in stored
    for _ in range(2):
        assert httpx.delete(f"{keyed.url}/session", headers=first).status_code == 204
    assert get_status_code(keyed.url, "/jobs", first) == 401
    assert get_status_code(keyed.url, "/jobs", second) == 200


def test_session_is_shared_by_apis_and_ends_with_its_key_or_lifetime(keyed):
    ann_cookie, bob_cookie = sign_in(keyed.url, ANN), sign_in(keyed.url, BOB)
    with run_extra_api(keyed, api_keys="ann:key-ann-2,bob:key-bob", session_seconds=1) as (url, _):
        assert get_status_code(url, "/jobs", bob_cookie) == 200
        assert get_status_code(url, "/jobs", ann_cookie) == 401
        short_cookie = sign_in(url, BOB)
        wait_until(lambda: get_status_code(url, "/jobs", short_cookie) == 401)


def test_session_of_unexpected_owner_is_refused(keyed):
    cookie = sign_in(keyed.url, BOB)
    assert get_status_code(keyed.url, "/jobs", cookie | {"Primacut-Owner": "b%6Fb"}) == 200
    assert get_status_code(keyed.url, "/jobs", cookie | {"Primacut-Owner": "ann"}) == 401


def test_sign_out_during_upload_creates_no_job(keyed, clip):
    cookie, store = sign_in(keyed.url, DAN), keyed.services().store
    remainder = clip.read_bytes() + f"\r\n--{BOUNDARY}--\r\n".encode()

    def generate_body():
        yield FILE_HEAD.encode()
        wait_until(lambda: store.redis.keys("primacut:list:uploading:dan"))
        httpx.delete(f"{keyed.url}/session", headers=cookie)
        yield remainder

    headers = cookie | {"Content-Type": FORM_TYPE}
    response = httpx.post(f"{keyed.url}/jobs", content=generate_body(), headers=headers)
    assert get_problem(response) == (401, "unauthorized")
    assert httpx.get(f"{keyed.url}/jobs", headers=DAN).json()["jobs"] == []


def test_each_owner_gets_own_webhook_secret(keyed, service):
    ann, ann_2, bob = (
        Client(keyed.url, key).get_webhook_secret() for key in ("key-ann", "key-ann-2", "key-bob")
    )
    assert ann == ann_2 != bob
    assert WEBHOOK_SECRET not in ann + bob
    response = httpx.get(f"{keyed.url}/webhook-secret", headers=ANN)
    assert response.headers["cache-control"] == "no-store"
    assert get_problem(httpx.get(f"{service.url}/webhook-secret")) == (404, "not_found")


def test_readiness_requires_worker_unless_disabled(keyed):
    assert get_problem(httpx.get(f"{keyed.url}/readyz")) == (503, "no_worker")
    assert httpx.get(f"{keyed.url}/readyz?require_worker=false").status_code == 200
