"""Installs conda-forge programs: python -m primacut.launcher.conda_forge PREFIX NAME..."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path


def install_packages(prefix: Path, packages: Sequence[str]) -> None:
    """Create a conda environment at `prefix`. `packages` are match specifications."""
    import rattler

    async def solve_and_install() -> None:
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual_packages)
        await rattler.install(records, prefix.resolve(), show_progress=False)

    asyncio.run(solve_and_install())


if __name__ == "__main__":
    install_packages(Path(sys.argv[1]), sys.argv[2:])
