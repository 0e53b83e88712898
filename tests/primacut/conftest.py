import pytest

from primacut.cli import main
from tests.support.clips import render_disc_frame, write_clip


@pytest.fixture(scope="session")
def distinct_clips(tmp_path_factory):
    """The bytes of three videos with the same size and frame count, but different content."""
    path = tmp_path_factory.mktemp("distinct") / "clip.mp4"
    return [
        write_clip(path, [render_disc_frame(start + n, (72, 128))[0] for n in (0, 1)]).read_bytes()
        for start in (0, 20, 40)
    ]


@pytest.fixture
def run_segment(tmp_path, monkeypatch, capsys, distinct_clips):
    """Run `primacut segment -o out` beside a clip.mp4. Returns the exit status and stderr."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.mp4").write_bytes(distinct_clips[0])

    def run(*arguments):
        status = main(["segment", "-o", "out", "--quality", "fast", *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        assert stdout == ""
        return status, stderr

    return run
