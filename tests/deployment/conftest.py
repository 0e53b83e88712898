import subprocess
import sys
from functools import cache

import pytest

from tests.support.programs import ROOT, get_install_command, install_pinned


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "uv", "build", "-q", "--wheel", "-o", directory, ROOT]
    subprocess.run(command, check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def install_extra(wheel, tmp_path_factory):
    """Installs the wheel with one extra in a new environment, and returns its `bin` directory."""

    @cache
    def install(extra):
        environment = tmp_path_factory.mktemp(extra or "client")
        bin_directory = environment / "bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
        if extra == "worker":
            command = [ROOT / "scripts/install-torch", *get_install_command(bin_directory)]
            subprocess.run(command, check=True)
        install_pinned(bin_directory, f"{wheel}[{extra}]" if extra else wheel)
        return bin_directory

    return install
