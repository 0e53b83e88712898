"""Running the command line, and the tools that consume its results."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import PRIMACUT

ROOT = Path(__file__).parents[2]
CONSUMERS = ROOT / ".tools/consumers/bin/python"


def get_install_command(bin_directory):
    """The command that installs into the environment of `bin_directory`."""
    return [sys.executable, "-m", "uv", "pip", "install", "--python", bin_directory / "python"]


def install_pinned(bin_directory, requirement):
    constraints = ROOT / "constraints.txt"
    subprocess.run(
        [*get_install_command(bin_directory), "-q", "-c", constraints, requirement], check=True
    )


def run_primacut(*arguments, **options):
    return subprocess.run(
        [*PRIMACUT, *map(str, arguments)], capture_output=True, text=True, **options
    )


def run_consumer(program, *arguments):
    """Run Python in the consumers' environment, and return the JSON that it prints last."""
    assert CONSUMERS.exists(), "`make tools` installs the consumers"
    completed = subprocess.run(
        [CONSUMERS, "-c", program, *arguments], capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout.splitlines()[-1])


def read_directory(directory):
    """The content of every file below `directory`, by relative path."""
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
