"""The segmentation methods: frames in, masks out."""

import os

# ONNX Runtime, huggingface_hub and hf_xet report usage by default, and read these variables once,
# at import. Every import of them follows this package's, and child processes inherit the values.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# httpcore2 2.19 passes the hub's timeouts to poll(), which overflows at 2**31 ms, so a larger value
# that is meant as "no timeout" would fail every download.
_MAX_HUB_TIMEOUT_SECONDS = 2**31 // 1000 - 1
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_name, "").isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), _MAX_HUB_TIMEOUT_SECONDS))
