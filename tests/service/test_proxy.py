"""Two API processes behind nginx, under a sub-path."""

import json
import os
import re
import select
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from primacut import Client
from primacut_core.errors import PrimacutError
from primacut_service.root_path import check_root_path
from tests.support.api import build_auth_headers, get_problem
from tests.support.cluster import LocalCluster, find_free_ports, find_program, wait_until
from tests.support.jobs import post_job

ANN = build_auth_headers("key-ann")
# Above the interval of a long poll's padding (10 s) and of an event stream's pings (15 s).
PROXY_TIMEOUT_SECONDS = 19
# The first server strips the prefix, and the second forwards it. Buffering is at its default.
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 0;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_read_timeout {timeout}s;
    upstream api {{ server {address}; keepalive 8; }}
    server {{ listen 127.0.0.1:{0}; location /tools/primacut/ {{ proxy_pass http://api/; }} }}
    server {{ listen 127.0.0.1:{1}; location /tools/primacut {{ proxy_pass http://api; }} }}
}}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proxy")
    with LocalCluster(directory) as cluster:
        cluster.start_redis()
        cluster.start_api(
            "env", "WEB_CONCURRENCY=2", api_keys="ann:key-ann", root_path="tools/primacut/"
        )
        ports, address = find_free_ports(2), cluster.url.removeprefix("http://")
        config = NGINX_CONFIG.format(*ports, address=address, timeout=PROXY_TIMEOUT_SECONDS)
        (directory / "nginx.conf").write_text(config)
        nginx = find_program("nginx", "/usr/sbin/nginx")
        cluster.run(
            "nginx", [nginx, "-p", f"{directory}{os.sep}", "-c", "nginx.conf", "-e", "stderr"]
        )
        cluster.proxy_urls = [f"http://127.0.0.1:{port}/tools/primacut" for port in ports]
        wait_until(lambda: httpx.get(f"{cluster.proxy_urls[0]}/healthz").is_success)
        yield cluster


@pytest.fixture(params=[0, 1], ids=["prefix stripped", "prefix forwarded"])
def base_url(cluster, request):
    return cluster.proxy_urls[request.param]


def test_web_concurrency_starts_that_many_processes(cluster):
    children = psutil.Process(cluster.api.popen.pid).children()
    assert sum("spawn_main" in " ".join(child.cmdline()) for child in children) == 2


def test_page_docs_and_session_stay_under_prefix(base_url):
    with httpx.Client(follow_redirects=True) as browser:
        for page_url in (base_url, f"{base_url}/docs"):
            page = browser.get(page_url).raise_for_status()
            links = re.findall(r"""(?:src=|href=|url: )["']([^"'#]+)""", page.text)
            assert len(links) > 2
            for link in links:
                browser.get(page.url.join(link)).raise_for_status()
        document = browser.get(f"{base_url}/openapi.json").json()
        assert document["servers"] == [{"url": "/tools/primacut"}]
        assert get_problem(browser.get(f"{base_url}/jobs")) == (401, "unauthorized")
        cookie = browser.post(f"{base_url}/session", headers=ANN).headers["set-cookie"]
        assert "Path=/tools/primacut;" in cookie
        assert browser.get(f"{base_url}/jobs").status_code == 200
        assert browser.put(f"{base_url}/jobs").headers["allow"] == "POST, GET"
        browser.delete(f"{base_url}/session")
        assert not browser.cookies


def test_long_poll_and_events_outlast_proxy_timeout(cluster, clip):
    base_url = cluster.proxy_urls[0]
    url = httpx.URL(base_url).join(post_job(base_url, clip, headers=ANN).headers["location"])
    with httpx.Client(headers=ANN, timeout=60) as http, ThreadPoolExecutor() as executor:
        with http.stream("GET", f"{url}/events") as stream:
            assert '"status":"queued"' in next(stream.iter_lines())  # nginx must not buffer it.
        unbounded_poll = executor.submit(http.get, url, params={"wait": 600})
        events = executor.submit(http.get, f"{url}/events")
        assert (
            http.get(url, params={"wait": PROXY_TIMEOUT_SECONDS + 2}).json()["status"] == "queued"
        )
        http.post(f"{url}/cancel")
        assert unbounded_poll.result().json()["status"] == "cancelled"
        assert '"status":"cancelled"' in events.result().text


def test_client_runs_job_through_proxy(cluster, clip, tmp_path):
    worker = cluster.start_worker()
    with Client(cluster.proxy_urls[0], "key-ann") as client:
        job = client.wait(client.submit(clip, end=0.05, quality="fast"))
        coco = client.download(job, tmp_path / "coco.json", "coco").read_bytes()
        output_url = httpx.URL(cluster.proxy_urls[1]).join(client.get(job).outputs["coco"].url)
    worker.kill()
    assert len(json.loads(coco)["images"]) == 2
    assert httpx.get(output_url, headers=ANN).content == coco


def test_idle_connection_outlasts_uvicorns_default(cluster):
    with httpx.Client(limits=httpx.Limits(keepalive_expiry=None)) as http:
        stream = http.get(f"{cluster.url}/healthz").extensions["network_stream"]
        readable, _, _ = select.select([stream.get_extra_info("socket")], [], [], 6)
        assert not readable


def test_root_path_must_not_shadow_route():
    with pytest.raises(PrimacutError, match="PRIMACUT_ROOT_PATH"):
        check_root_path("/jobs")
