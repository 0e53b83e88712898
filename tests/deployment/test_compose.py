"""These need no Docker engine: the services' commands run as local processes."""

import re

import httpx
import psutil

from primacut import Client
from primacut_core.settings import Settings
from tests.support.cluster import LocalCluster
from tests.support.compose import LocalCompose, get_environment, load_services
from tests.support.programs import ROOT, run_primacut


def test_only_the_api_is_published_and_on_loopback():
    addresses = {
        name: [port["host_ip"] for port in service["ports"]]
        for name, service in load_services().items()
        if "ports" in service
    }
    assert addresses == {"api": ["127.0.0.1"]}


def test_gpu_worker_is_optional_and_requests_nvdec():
    service = load_services()["gpu-worker"]
    (device,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert service["profiles"] == ["gpu"]
    assert {"gpu", "compute", "video"} <= set(device["capabilities"])


def test_every_setting_except_paths_is_passed_through():
    passed = {name for each in load_services().values() for name in each.get("environment", {})}
    missing = {name for name in Settings.model_fields if f"PRIMACUT_{name.upper()}" not in passed}
    assert missing == {"trunk_dir", "cache_dir", "alive_file"}


def test_publishing_the_port_requires_api_keys():
    api = load_services(PRIMACUT_PUBLISHED_HOST="0.0.0.0")["api"]
    assert api["ports"][0]["host_ip"] == "0.0.0.0"
    completed = run_primacut(*api["command"][1:], env=get_environment(api), timeout=60)
    assert (completed.returncode, "PRIMACUT_API_KEYS" in completed.stderr) == (2, True)


def test_services_run_a_job_with_their_images_libraries(install_extra, clip, tmp_path):
    with LocalCluster(tmp_path) as cluster:
        compose = LocalCompose(cluster)
        s3 = compose.start_backends()
        for name in ("api", "worker"):
            dockerfile = (ROOT / compose.services[name]["build"]["dockerfile"]).read_text()
            bin_directory = install_extra(re.search(r'"\.\[(\w+)\]"', dockerfile)[1])
            compose.start_service(
                name, [bin_directory / "primacut", *compose.get_command(name)[1:]]
            )
        cluster.wait_until_ready()
        client = Client(cluster.url)
        assert len(list(client.masks(client.submit(clip, quality="fast", formats="webm")))) == 6

        connections = psutil.Process(s3.popen.pid).net_connections("tcp")
        ports = {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}
        assert compose.ports["s3.port"] in ports
        assert ports <= set(compose.ports.values())
        rules_url = f"http://127.0.0.1:{compose.ports['filer.port']}/etc/seaweedfs/filer.conf"
        (rule,) = httpx.get(rules_url).json()["locations"]
        assert (rule["locationPrefix"], rule["fsync"]) == ("/buckets/", True)
    libraries = {path.name for path in install_extra("api").parent.glob("lib/*/site-packages/*")}
    assert libraries & {"av", "torch", "cv2", "onnxruntime"} == {"av"}
