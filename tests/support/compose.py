"""Running the Compose file's services as local processes, on loopback and free ports."""

import json
import os
import re
import subprocess

from tests.support.cluster import Process, find_free_ports, find_program, wait_until
from tests.support.programs import ROOT

WEED_PORT_FLAGS = [
    *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
    "s3.port.grpc",
]


def load_services(**variables):
    """The resolved services of every profile, with only `variables` in the environment."""
    command = [find_program("docker-compose"), "--env-file", os.devnull, "--profile", "gpu"]
    output = subprocess.check_output(
        [*command, "config", "--format", "json"], cwd=ROOT, env=variables
    )
    return json.loads(output)["services"]


def get_environment(service):
    environment = service.get("environment", {})
    return {name: value for name, value in environment.items() if value is not None}


class LocalCompose:
    """Starts Redis and SeaweedFS from PATH; the caller supplies the API's and worker's programs."""

    def __init__(self, cluster):
        self.cluster, self.services = cluster, load_services()
        names = ["redis", "s3.port", "api", *WEED_PORT_FLAGS]
        self.ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        cluster.url = f"http://127.0.0.1:{self.ports['api']}"
        self._replacements = {
            "//redis:": "//127.0.0.1:",
            "//s3:": "//127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            "6379": str(self.ports["redis"]),
            "8333": str(self.ports["s3.port"]),
            "9333": str(self.ports["master.port"]),
            "8000": str(self.ports["api"]),
            "/data": str(cluster.directory),
            "/tmp": str(cluster.directory),
        }

    def localize(self, text):
        pattern = "|".join(map(re.escape, self._replacements))
        return re.sub(pattern, lambda match: self._replacements[match[0]], text)

    def get_command(self, name):
        return list(map(self.localize, self.services[name]["command"]))

    def get_variables(self, name):
        environment = get_environment(self.services[name])
        return {key: self.localize(value) for key, value in environment.items()}

    def start_service(self, name, command):
        environment = self.cluster.environment | self.get_variables(name)
        process = Process(command, environment, self.cluster.directory / f"{name}.log")
        self.cluster.callback(process.kill)
        return process

    def start_backends(self):
        """Return SeaweedFS's process, once its health check passes."""
        redis = find_program("redis-server", "valkey-server")
        self.start_service("redis", [redis, *self.get_command("redis")[1:], "--bind", "127.0.0.1"])
        weed, command = find_program("weed"), self.get_command("s3")
        # conda-forge's release may predate the Lance port.
        help_text = subprocess.run([weed, "server", "-h"], capture_output=True, text=True).stderr
        if "-s3.port.lance" not in help_text:
            command.remove("-s3.port.lance=0")
        command += [f"-{flag}={self.ports[flag]}" for flag in WEED_PORT_FLAGS]
        command.append("-master.electionTimeout=1s")
        process = self.start_service("s3", [weed, "-logtostderr=true", *command])
        _, script = self.services["s3"]["healthcheck"]["test"]
        # In the image, the master's gRPC port is its HTTP port plus 10000.
        script = self.localize(script).replace(
            f":{self.ports['master.port']}",
            f":{self.ports['master.port']}.{self.ports['master.port.grpc']}",
        )
        wait_until(
            lambda: subprocess.run(["sh", "-c", script], capture_output=True).returncode == 0
        )
        return process
