"""Every process runs in a network namespace with only loopback, with a new home directory."""

import os
import re
import subprocess
import sys

from huggingface_hub.constants import HF_HUB_CACHE

from primacut_core.settings import load_settings

PORT = 8000
# The first import is the product's, as in any of its processes. The rest covers the libraries that
# only a first run, another method or a GPU would load.
SESSION_PROGRAM = f"""
import importlib, pkgutil, subprocess, sys
import primacut

clip, data = sys.argv[1:]
serve = subprocess.Popen(
    [sys.executable, "-m", "primacut", "serve", "--data", data], stderr=subprocess.PIPE, text=True
)
try:
    assert len(list(primacut.segment(clip, quality="fast", end=0.04))) == 1
    for name in ("primacut_core", "primacut_models", "primacut_service", "primacut_worker"):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
            importlib.import_module(module.name)
    import boto3, hf_xet, huggingface_hub, onnx, onnxscript, rattler, torch.onnx

    assert any("Primacut is at" in line for line in serve.stderr)
    with primacut.Client("http://127.0.0.1:{PORT}") as client:
        prompts = [{{"points": [[170, 120]]}}]
        options = dict(method="sam2", quality="fast", end=0.04, prompts=prompts, formats="webm")
        assert len(list(client.masks(client.submit(clip, **options)))) == 1
finally:
    serve.terminate()
    serve.communicate()
"""


def test_no_process_contacts_another_host_or_writes_to_the_home_directory(clip, tmp_path):
    home, trace_path, settings = tmp_path / "home", tmp_path / "trace", load_settings()
    home.mkdir()
    # Not inherited: this process has the variables that disable telemetry.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "HF_XET_CACHE": str(tmp_path / "xet"),  # hf_xet opens its log file at import.
        "PRIMACUT_CACHE_DIR": str(settings.cache_directory),
        "PRIMACUT_TRUNK_DIR": str(settings.trunk_dir or ""),
        "PRIMACUT_DEVICE": "cpu",
        **{name: value for name, value in os.environ.items() if name.startswith("PYTHON")},
    }
    command = [
        *("unshare", "--map-root-user", "--net"),
        *("sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin && ip link set lo up && exec "$@"', "sh"),
        *("strace", "--follow-forks", "--seccomp-bpf", "--output", trace_path),
        *("--trace", "connect,sendto,sendmsg,sendmmsg", "--string-limit", "0"),
        *(sys.executable, "-c", SESSION_PROGRAM, clip, tmp_path / "data"),
    ]
    completed = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    trace = trace_path.read_text()
    # A name lookup shows as port 53, or as the socket of a local resolver.
    addresses = set(re.findall(r'_port=htons\((\d+)\)[^"]*"([^"]+)"', trace))
    assert addresses == {(str(PORT), "127.0.0.1")}
    assert "systemd/resolve" not in trace
    assert [path for path in home.rglob("*") if path.is_file()] == []
