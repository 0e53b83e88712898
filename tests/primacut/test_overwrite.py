import shutil
from pathlib import Path

import pytest

from primacut.cli.local_runner import LocalRunner
from primacut.cli.output_directory import OutputDirectory
from tests.support.programs import read_directory

OUT, RESULT = Path("out"), Path("out/clip")
ONE_FRAME = ("--end", "0.04")


def write_during_run(monkeypatch, path):
    run_task = LocalRunner.run_task

    def run_task_and_write(self, task):
        path.parent.mkdir(exist_ok=True)
        path.write_text("user")
        return run_task(self, task)

    monkeypatch.setattr(LocalRunner, "run_task", run_task_and_write)


def test_earlier_result_changes_only_after_a_successful_overwrite(run_segment):
    assert run_segment("clip.mp4", "--format", "coco")[0] == 0
    before = read_directory(OUT)
    assert run_segment("clip.mp4")[0] == 1
    assert run_segment("clip.mp4", "--overwrite", "--start", "99")[0] == 1
    assert read_directory(OUT) == before
    assert run_segment("clip.mp4", "--overwrite", *ONE_FRAME)[0] == 0
    assert sorted(read_directory(OUT)) == ["clip/manifest.json", "clip/masks/000000.png"]


def test_overwrite_keeps_files_that_the_earlier_result_does_not_list(run_segment, monkeypatch):
    run_segment("clip.mp4")
    names = ["preview.mp4", "masks/notes.txt", "masks/000099.png", "edits/000000.png"]
    (RESULT / "edits").mkdir()
    for name in names:
        (RESULT / name).write_text("user")
    write_during_run(monkeypatch, RESULT / "masks/saved.psd")
    assert run_segment("clip.mp4", "--overwrite", *ONE_FRAME)[0] == 0
    files = read_directory(RESULT)
    assert {files.pop(name) for name in [*names, "masks/saved.psd"]} == {b"user"}
    assert sorted(files) == ["manifest.json", "masks/000000.png"]
    assert list(OUT.iterdir()) == [RESULT]


@pytest.mark.parametrize("is_during_run", [False, True])
def test_overwrite_refuses_to_replace_a_users_file(run_segment, monkeypatch, is_during_run):
    run_segment("clip.mp4")
    expected = read_directory(OUT) | {"clip/coco.json": b"user"}
    if is_during_run:
        write_during_run(monkeypatch, RESULT / "coco.json")
    else:
        (RESULT / "coco.json").write_text("user")
    status, stderr = run_segment("clip.mp4", "--overwrite", "--format", "coco")
    assert (status, "coco.json is not part of an earlier result" in stderr) == (1, True)
    assert read_directory(OUT) == expected


def test_overwrite_refuses_a_foreign_directory_an_input_and_linked_masks(run_segment, tmp_path):
    run_segment("clip.mp4", "--format", "matte")
    shutil.copytree(RESULT / "masks", OUT / "frames")
    before = read_directory(OUT)
    assert "not a Primacut result" in run_segment(OUT / "frames", "--overwrite")[1]
    stderr = run_segment("clip.mp4", "--overwrite", "--background-file", RESULT / "matte.mp4")[1]
    assert "is part of the result" in stderr
    assert read_directory(OUT) == before
    (RESULT / "masks").rename("elsewhere")
    (RESULT / "masks").symlink_to(tmp_path / "elsewhere")
    assert run_segment("clip.mp4", "--overwrite")[0] == 1
    assert len(read_directory(Path("elsewhere"))) == 2


@pytest.mark.parametrize("is_published", [False, True])
def test_run_after_an_interrupted_swap_recovers_the_users_files(run_segment, is_published):
    run_segment("clip.mp4")
    shutil.copytree(RESULT, "new")
    (RESULT / "masks/notes.txt").write_text("user")
    expected = read_directory(OUT)
    RESULT.rename(OutputDirectory(RESULT).staging_path.with_suffix(".old"))
    if is_published:
        Path("new").rename(RESULT)
    assert run_segment("clip.mp4", "--resume")[0] == 0
    assert read_directory(OUT) == expected


def test_second_run_on_the_same_directory_is_refused(run_segment):
    with OutputDirectory(RESULT).lock():
        assert "another run is writing" in run_segment("clip.mp4")[1]
