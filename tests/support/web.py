"""Helpers for the web page's tests: a proxied server, a numbered clip and canvas probes."""

import os
import shutil
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

import av
import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.cluster import PRIMACUT, Process, find_free_ports, wait_until

OWNER_COUNT = 64
PROXY_BODY_LIMIT_BYTES = 8 * 1024**2
NGINX_CONFIG = """
daemon off; master_process off; pid {directory}/web-nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  {temporary_paths}
  server {{
    listen 127.0.0.1:{proxy_port};
    client_max_body_size {body_limit};
    location /tools/video/ {{ proxy_pass http://127.0.0.1:{api_port}/; }}
  }}
}}
"""

NUMBER_BIT_COUNT = 8
# Reads the frame label and the number in the canvas's pixels in one task, so nothing runs between.
READ_FRAME_NUMBERS = """() => {
  const canvas = document.querySelector("#frame-canvas");
  const row = canvas.getContext("2d").getImageData(0, canvas.height / 16, canvas.width, 1).data;
  let pixels = 0;
  for (let bit = 0; bit < 8; bit += 1) {
    pixels |= (row[4 * Math.floor(canvas.width * (bit + 0.5) / 8)] > 127) << bit;
  }
  const label = document.querySelector("#frame-label").textContent.match(/frame (\\d+)/)?.[1];
  return { label: Number(label), pixels };
}"""
READ_PIXEL = """([x, y]) => {
  const canvas = document.querySelector("#frame-canvas");
  return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
}"""


def require_program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        assert not os.environ.get("FAIL_WITHOUT_BROWSER"), f"{names[0]} is not on PATH"
        pytest.skip(f"{names[0]} is not installed")
    return path


class Owner:
    """One owner's view of the API, for setup and for assertions."""

    def __init__(self, url, name):
        self.url, self.name, self.key = url, name, f"key-of-{name}"

    def request(self, method, path, headers=None, **arguments):
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        response = httpx.request(method, self.url + path, headers=headers, timeout=60, **arguments)
        return response.raise_for_status()

    def list_jobs(self):
        return self.request("GET", "jobs").json()["jobs"]

    def submit_job(self, path, **options):
        fields = {"quality": "fast", "formats": "preview", **options}
        files = {"file": (path.name, path.read_bytes())}
        return self.request("POST", "jobs", data=fields, files=files).json()

    def run_job(self, path, **options):
        job = self.submit_job(path, **options)
        while job["status"] in ("queued", "running"):
            job = self.request("GET", f"jobs/{job['id']}?wait=30").json()
        assert job["status"] == "succeeded", job
        return job


@dataclass
class ProxiedServer:
    url: str
    api: Process
    _owner_indices: count = field(default_factory=count)

    def create_owner(self):
        return Owner(self.url, f"owner{next(self._owner_indices)}")


def start_proxied_server(cluster):
    """Add an API with keys to `cluster`, behind nginx and under a sub-path."""
    nginx = require_program("nginx", "/usr/sbin/nginx")
    api_port, proxy_port = find_free_ports(2)
    api = cluster.run(
        "web-api",
        [*PRIMACUT, "api", "--port", str(api_port)],
        api_keys=",".join(f"owner{index}:key-of-owner{index}" for index in range(OWNER_COUNT)),
        root_path="/tools/video",
    )
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config_path = cluster.directory / "web-nginx.conf"
    config_path.write_text(
        NGINX_CONFIG.format(
            directory=cluster.directory,
            temporary_paths=" ".join(
                f"{module}_temp_path {cluster.directory}/web-{module};" for module in modules
            ),
            proxy_port=proxy_port,
            api_port=api_port,
            body_limit=PROXY_BODY_LIMIT_BYTES,
        )
    )
    cluster.run("web-nginx", [nginx, "-e", "stderr", "-c", str(config_path)])
    server = ProxiedServer(f"http://127.0.0.1:{proxy_port}/tools/video/", api)
    wait_until(lambda: httpx.get(f"{server.url}healthz").is_success)
    return server


def write_numbered_clip(path, frame_count):
    """Write a clip at a variable frame rate, with each frame's index in binary along its top."""
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.cctx.height, stream.cctx.width = 144, 256
        stream.time_base = stream.cctx.time_base = Fraction(1, 30_000)
        for index in range(frame_count):
            image = np.full((144, 256, 3), 110, np.uint8)
            bits = index >> np.arange(NUMBER_BIT_COUNT) & 1
            image[:18] = np.repeat(255 * bits, 256 // NUMBER_BIT_COUNT)[:, None]
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = 1001 * (index + index // 3), stream.time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def get_button(page, name, *, exact=True):
    return page.get_by_role("button", name=name, exact=exact)


def sign_in(page, owner):
    if page.url != owner.url:
        page.goto(owner.url)
    page.get_by_label("API key").fill(owner.key)
    page.keyboard.press("Enter")
    expect(page.locator("#owner")).to_have_text(owner.name)


def open_job(page, job):
    page.locator(f'[data-job-id="{job["id"]}"] [data-action=view]').click()
    expect(page.locator("#player")).to_be_visible()


def wait_for_frame(page, frame_index):
    """Wait until the label shows `frame_index`, and assert that the pixels then do too."""
    condition = f"""() => {{
      const numbers = ({READ_FRAME_NUMBERS})();
      return numbers.label === {frame_index} && numbers;
    }}"""
    assert wait_until(lambda: page.evaluate(condition), 60)["pixels"] == frame_index


def wait_in_page(page, condition, seconds=90):
    """`wait_until`, while Playwright keeps dispatching the page's events and routes."""
    return wait_until(lambda: page.wait_for_timeout(20) or condition(), seconds)


def get_focus_description(page):
    return page.evaluate("document.activeElement.ariaLabel || document.activeElement.id")
