import json
import shutil
from pathlib import Path

import pytest

from primacut_core.digest import compute_source_digest
from tests.support.programs import read_directory

OUT, RESULT = Path("out"), Path("out/clip")
VERSION_1_FIELDS = ("source", "options", "model", "width", "height", "shots", "frames")


@pytest.fixture
def cards(run_segment, distinct_clips):
    paths = [Path(f"cards/{card}/C0001.mp4") for card in "abc"]
    for path, content in zip(paths, distinct_clips, strict=True):
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
    return paths


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_bytes())


def downgrade_manifest(directory, **changes):
    manifest = {name: read_manifest(directory)[name] for name in VERSION_1_FIELDS}
    for frame in manifest["frames"]:
        del frame["objects"]
    (directory / "manifest.json").write_text(json.dumps({"format_version": 1} | manifest | changes))


def test_results_are_matched_by_content_in_any_argument_order(run_segment, cards):
    a, b, c = cards
    run_segment(c, b)
    status, stderr = run_segment(a, b, c, "--resume")
    assert status == 0
    assert f"{a}: written to out/C0001-3" in stderr
    assert f"{b}: already in out/C0001-2\n" in stderr
    assert f"{c}: already in out/C0001\n" in stderr
    assert read_manifest(OUT / "C0001-3")["source_digest"] == compute_source_digest(a)


def test_replaced_source_or_changed_option_needs_overwrite(run_segment, distinct_clips):
    run_segment("clip.mp4")
    before = read_directory(OUT)
    status, stderr = run_segment("clip.mp4", "--resume", "--dilation-pixels", "2")
    assert (status, "another --dilation-pixels" in stderr) == (1, True)
    Path("clip.mp4").write_bytes(distinct_clips[1])
    status, stderr = run_segment("clip.mp4", "--resume")
    assert (status, "other content" in stderr) == (1, True)
    assert read_directory(OUT) == before
    assert "written to" in run_segment("clip.mp4", "--resume", "--overwrite")[1]
    assert "already in" in run_segment("clip.mp4", "--resume", "--overwrite")[1]


def test_result_with_a_missing_mask_is_computed_again(run_segment):
    run_segment("clip.mp4", "--format", "coco")
    expected = read_directory(OUT)
    (RESULT / "masks/000001.png").unlink()
    assert "would delete its format coco" in run_segment("clip.mp4", "--resume")[1]
    assert run_segment("clip.mp4", "--resume", "--format", "coco")[0] == 0
    assert read_directory(OUT) == expected


def test_missing_export_is_made_from_the_stored_masks(run_segment):
    run_segment("clip.mp4", "--format", "coco")
    shutil.copy(RESULT / "masks/000001.png", RESULT / "masks/000000.png")
    before = read_directory(RESULT)
    assert run_segment("clip.mp4", "--resume", "--format", "matte")[0] == 0
    after = read_directory(RESULT)
    assert {name for name in after if after[name] != before.get(name)} == {
        "manifest.json",
        "matte.mp4",
    }
    assert read_manifest(RESULT)["options"]["formats"] == ["masks", "coco", "matte"]


def test_version_1_result_is_resumed_until_its_source_changes(run_segment, distinct_clips):
    run_segment("clip.mp4")
    downgrade_manifest(RESULT)
    assert run_segment("clip.mp4", "--resume") == (0, "clip.mp4: already in out/clip\n")
    assert run_segment("clip.mp4", "--resume", "--format", "coco")[0] == 0
    assert (RESULT / "coco.json").is_file()
    Path("clip.mp4").write_bytes(distinct_clips[1])
    assert "cannot be matched" in run_segment("clip.mp4", "--resume")[1]


def test_version_1_result_is_not_matched_if_ambiguous_or_of_another_size(run_segment, cards):
    a, b, _ = cards
    run_segment(b)
    downgrade_manifest(OUT / "C0001")
    status, stderr = run_segment(a, b, "--resume")
    assert (status, "already in" in stderr) == (1, False)
    downgrade_manifest(OUT / "C0001-2", width=64)
    shutil.rmtree(OUT / "C0001")
    assert "already in" not in run_segment(b, "--resume")[1]
