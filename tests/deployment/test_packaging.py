import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from primacut import Client
from tests.support.cluster import LocalCluster, find_free_ports
from tests.support.programs import ROOT, install_pinned

PACKAGES = {f"primacut{suffix}" for suffix in ("", "_core", "_models", "_service", "_worker")}
# Each is installed by, and versioned with, a declared dependency.
INDIRECT_DISTRIBUTIONS = {
    "billiard",
    "botocore",
    "httpcore",
    "kombu",
    "pydantic-core",
    "redis",
    "starlette",
}


def run_installed(bin_directory, *arguments, **options):
    command = [bin_directory / "primacut", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def parse_requirement_names(requirements):
    return {canonicalize_name(re.match(r"[\w.-]+", line)[0]) for line in requirements}


def test_wheel_holds_only_the_product(wheel):
    sizes = {member.filename: member.file_size for member in ZipFile(wheel).infolist()}
    assert {name.split("/")[0] for name in sizes if "dist-info" not in name} == PACKAGES
    assert {"primacut_service/web/index.html", "primacut/py.typed"} <= set(sizes)
    assert 0 < sum(size for name, size in sizes.items() if "safetensors" in name) <= 60e6


def test_every_imported_library_is_declared_and_pinned(wheel):
    modules = set()
    with ZipFile(wheel) as archive:
        for name in filter(lambda name: name.endswith(".py"), archive.namelist()):
            for node in ast.walk(ast.parse(archive.read(name))):
                if isinstance(node, ast.Import):
                    modules.update(alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    modules.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    imported = {
        canonicalize_name(distributions[module][0])
        for module in modules - PACKAGES - sys.stdlib_module_names
        if not module.startswith(("mypy_", "_typeshed"))  # Imported only for type checking.
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    runtime = [line for name in extras.keys() - {"dev"} for line in extras[name]]
    declared = parse_requirement_names([*project["dependencies"], *runtime]) - {"primacut"}
    assert imported - declared - INDIRECT_DISTRIBUTIONS == set()
    pinned = parse_requirement_names((ROOT / "constraints.txt").read_text().splitlines())
    assert (declared | parse_requirement_names(extras["dev"])) - pinned == {"primacut"}


def test_client_only_install_uses_a_server_and_names_missing_extras(
    install_extra, service, clip, tmp_path
):
    bin_directory = install_extra("")
    assert not list(bin_directory.parent.glob("lib/*/site-packages/torch"))
    arguments = ["segment", clip, "-o", tmp_path, "--quality", "fast"]
    completed = run_installed(bin_directory, *arguments, "--server", service.url)
    assert completed.returncode == 0, completed.stderr
    assert len(list(tmp_path.glob("horse/masks/*.png"))) == 6
    for command, extra in (arguments, "segment"), (["serve"], "all"):
        (line,) = run_installed(bin_directory, *command).stderr.splitlines()
        assert f'pip install ".[{extra}]"' in line


def test_segment_and_serve_work_outside_the_checkout(
    install_extra, wheel, clip, tmp_path, tmp_path_factory
):
    bin_directory, (port,) = install_extra("worker"), find_free_ports(1)
    completed = run_installed(bin_directory, "segment", clip, "-o", "out", cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    install_pinned(bin_directory, f"{wheel}[all]")  # Reusing the environment avoids a second torch.
    with LocalCluster(tmp_path_factory.mktemp("s")) as cluster:
        flags = ["--port", str(port), "--data", tmp_path / "data"]
        cluster.run("serve", [bin_directory / "primacut", "serve", *flags])
        cluster.url = f"http://127.0.0.1:{port}"
        cluster.wait_until_ready()
        cluster.wait_until_ready("/web/main.js")
        client = Client(cluster.url)
        assert len(list(client.masks(client.submit(clip, quality="fast")))) == 6
