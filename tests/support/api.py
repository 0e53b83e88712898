"""Helpers for tests of the HTTP API."""

import base64
import io
from contextlib import contextmanager

import httpx
from PIL import Image

from tests.support.cluster import PRIMACUT, find_free_ports, wait_until


def build_auth_headers(api_key):
    return {"Authorization": f"Bearer {api_key}"}


def get_problem(response):
    """Return the status and code of an error response."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def encode_png(array):
    Image.fromarray(array).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def encode_png_base64(array):
    return base64.b64encode(encode_png(array)).decode()


@contextmanager
def run_extra_api(cluster, *prefix, **settings):
    """Run another API on the cluster's Redis and storage; yield its URL and its process."""
    (port,) = find_free_ports(1)
    url = f"http://127.0.0.1:{port}"
    process = cluster.run("extra-api", [*prefix, *PRIMACUT, "api", "--port", str(port)], **settings)
    try:
        wait_until(lambda: httpx.get(f"{url}/healthz").is_success)
        yield url, process
    finally:
        process.kill()
