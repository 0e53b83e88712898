"""The README's examples, as a reader would type them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from tests.support.programs import ROOT

README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_readme_examples_run(service, clip, tmp_path):
    shutil.copy(clip, tmp_path / "clip.mp4")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    runners = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    # Set-up commands are in blocks with no language. CI runs those itself.
    for language, example in re.findall(r"```(sh|python)\n(.*?)```", README, re.DOTALL):
        example = example.replace("http://127.0.0.1:8000", service.url)
        command = [*runners[language], example]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert len(ZipFile(tmp_path / "masks.zip").namelist()) == 7
    expected_names = ("out/clip/masks/000005.png", "out/clip/prores.mov", "cutout.webm")
    assert [name for name in expected_names if not (tmp_path / name).is_file()] == []


def test_documentation_links_resolve():
    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name} links to {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in anchors, f"{page.name} links to {link}#{anchor}"
