"""`make check-images`: builds both images, and runs jobs on them through S3. Not part of CI.

The containers run as a user id with no passwd entry, whose home directory does not exist.
"""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil

from primacut import Client
from tests.support.cluster import LocalCluster, find_free_ports, find_program, wait_until
from tests.support.compose import LocalCompose
from tests.support.programs import ROOT

USER, HOME = "54321:54321", "/nonexistent"
ROLES = ("api", "worker")
PROJECT = f"primacut-check-{secrets.token_hex(4)}"


def has_docker_engine():
    docker = shutil.which("docker")
    return docker and subprocess.run([docker, "info"], capture_output=True).returncode == 0


@contextmanager
def run_with_docker(directory):
    """`docker compose up`, as its own project. Yields the API's URL."""
    (port,), override_path = find_free_ports(1), directory / "override.json"
    override = {"user": USER, "environment": {"HOME": HOME}}
    override_path.write_text(json.dumps({"services": dict.fromkeys(ROLES, override)}))
    compose = [find_program("docker-compose"), "-p", PROJECT, "--env-file", os.devnull]
    compose += ["-f", ROOT / "docker-compose.yml", "-f", override_path]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PRIMACUT_")}
    environment["PRIMACUT_PORT"] = str(port)
    try:
        subprocess.run([*compose, "up", "--build", "--wait"], env=environment, check=True)
        yield f"http://127.0.0.1:{port}"
    finally:
        subprocess.run([*compose, "logs", "--tail", "20"], env=environment)
        subprocess.run([*compose, "down", "--volumes", "--rmi", "local"], env=environment)


@contextmanager
def run_with_buildah(directory):
    """The API and the worker run from their images; Redis and SeaweedFS from PATH."""
    buildah = find_program("buildah")
    with ExitStack() as stack:
        for name in ROLES:
            stack.callback(subprocess.run, [buildah, "rmi", f"{PROJECT}-{name}"])
            stack.callback(subprocess.run, [buildah, "rm", f"{PROJECT}-{name}"])
        cluster = stack.enter_context(LocalCluster(directory))
        compose = LocalCompose(cluster)
        for name in ROLES:
            build, image = compose.services[name]["build"], f"{PROJECT}-{name}"
            flags = [f"--build-arg={key}={value}" for key, value in build.get("args", {}).items()]
            flags += ["--isolation=chroot", "--format=docker", "-f", build["dockerfile"]]
            subprocess.run([buildah, "build", *flags, "-t", image, "."], cwd=ROOT, check=True)
            subprocess.run([buildah, "from", "--pull-never", "--name", image, image], check=True)
        compose.start_backends()
        run_commands = {}
        for name in ROLES:
            variables = compose.get_variables(name) | {"HOME": HOME}
            run_commands[name] = [
                *(buildah, "run", "--isolation=chroot", "--user", USER),
                *(f"--env={key}={value}" for key, value in variables.items()),
                *(f"{PROJECT}-{name}", "--"),
            ]
            process = compose.start_service(name, [*run_commands[name], *compose.get_command(name)])
            cluster.callback(stop_container, process)
        cluster.wait_until_ready()
        inspect = [buildah, "inspect", "--type=image", f"{PROJECT}-worker"]
        config = json.loads(subprocess.check_output(inspect))["Docker"]["config"]
        health_check = [*run_commands["worker"], *config["Healthcheck"]["Test"][1:]]
        wait_until(lambda: subprocess.run(health_check).returncode == 0)
        yield cluster.url


def stop_container(process):
    """buildah runs the command in another process group."""
    descendants = psutil.Process(process.popen.pid).children(recursive=True)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    psutil.wait_procs(descendants, timeout=10)
    print(process.log.read_text()[-2000:])


def test_images_run_a_job_with_each_method(clip, tmp_path):
    run_services = run_with_docker if has_docker_engine() else run_with_buildah
    prompts = [{"points": [[170, 120]]}]
    with run_services(tmp_path) as url, Client(url) as client:
        for options in (
            {"formats": "webm"},
            {"quality": "fast", "prompts": prompts},
            {"quality": "best", "end": 0.1},
            {"method": "csnet-paper", "end": 0.1},
            {"method": "aco", "quality": "fast"},
            {"method": "sam2", "quality": "fast", "prompts": prompts},
        ):
            job = client.wait(client.submit(clip, **options))
            assert {output.status for output in job.outputs.values()} == {"succeeded"}
            assert any(mask.area > 0 for mask in client.masks(job)), options
            print(f"succeeded: {options}")
