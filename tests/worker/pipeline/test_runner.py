"""A whole job: its manifest, warnings, summary, prompts and postprocessing."""

import base64
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from primacut_core.errors import PrimacutError
from primacut_core.schemas.manifest import MANIFEST_NAME, format_mask_name, stream_manifest
from primacut_core.video.file import VideoFile
from tests.support.pipelines import GREEN_BOX, HEIGHT, RED_BOX, WIDTH, render_shot, run_job

BOX = [50, 50, 10, 10]


def encode_box_mask(box):
    mask = cv2.rectangle(np.zeros((HEIGHT, WIDTH), np.uint8), box, 255, -1)
    return base64.b64encode(cv2.imencode(".png", mask)[1]).decode()


def write_images(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.png")
    return directory


def test_manifest_describes_shots_objects_warnings_and_summary(run):
    job = run()
    manifest = job.manifest
    assert [chunk.expected_frames for chunk in job.pipeline.layout.chunks] == [18, 12, 10]
    assert [(s.first_frame, s.last_frame) for s in manifest.shots] == [(0, 9), (10, 29), (30, 39)]
    assert [(f.index, f.time_seconds) for f in manifest.frames] == [(i, i / 10) for i in range(40)]
    entry = manifest.frames[20]
    assert [(o.label, o.box, o.confidence) for o in entry.objects] == [
        (1, RED_BOX, 0.9),
        (2, GREEN_BOX, 0.5),
    ]
    assert entry.objects[0].area == pytest.approx(16 * 16 / (HEIGHT * WIDTH), rel=1e-5)
    assert entry.area == pytest.approx((job.read_labels(20) > 0).mean(), rel=1e-5)
    assert entry.box == (16, 24, 88, 24)
    assert job.list_warnings() == [
        ("object_lost", 1, 14, 16),
        ("object_count_below_requested", None, 30, 39),
    ]
    assert manifest.summary.model_dump() == {
        "frame_count": 40,
        "empty_frame_count": 0,
        "low_confidence_frame_count": 30,
        "object_count": 2,
    }
    header, entries = stream_manifest(io.BytesIO(job.members[MANIFEST_NAME]))
    assert (header.shots, list(entries)) == (manifest.shots, manifest.frames)


def test_manifest_omits_request_options_and_mask_content(run):
    mask = encode_box_mask(BOX)
    job = run(prompts=[{"mask": mask}], webhook="https://example.com/secret", metadata={"a": 1})
    for text in ("secret", "webhook", "metadata", mask, "dilation_pixels"):
        assert text.encode() not in job.members[MANIFEST_NAME]


def test_keep_labels_removes_an_object_with_its_confidence_and_warnings(run):
    red_only, green_only = run(keep_labels=[1]), run(keep_labels=[2])
    assert np.unique(green_only.read_labels(0)).tolist() == [0, 2]
    assert red_only.manifest.frames[0].confidence == 0.9
    assert red_only.manifest.frames[0].box == RED_BOX
    assert green_only.list_warnings() == [("object_count_below_requested", None, 30, 39)]
    summary = green_only.manifest.summary
    assert (summary.object_count, summary.empty_frame_count) == (1, 10)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(3, [(13, 21, 22, 22), (77, 21, 30, 30)]), (-8, [(88, 32, 8, 8)])],
)
def test_dilation_changes_masks_and_entries(run, pixels, expected):
    job = run(dilation_pixels=pixels)
    assert [item.box for item in job.manifest.frames[0].objects] == expected
    assert cv2.boundingRect((job.read_labels(0) == 2).view(np.uint8)) == expected[-1]


@pytest.mark.parametrize(("object_count", "label", "mode"), [(1, 1, "L"), (1, 2, "P"), (2, 1, "P")])
def test_masks_are_grayscale_only_if_label_1_is_the_only_possible_one(
    run, object_count, label, mode
):
    job = run(objects=object_count, start=3, prompts=[{"label": label, "box": BOX}])
    assert Image.open(io.BytesIO(job.members[format_mask_name(30)])).mode == mode
    assert job.read_labels(30)[55, 55] == label


def test_select_mode_skips_shots_without_a_prompt(run):
    job = run(prompts=[{"frame_index": 25, "box": BOX}])
    assert [bool(entry.objects) for entry in job.manifest.frames] == (
        [False] * 10 + [True] * 20 + [False] * 10
    )
    assert job.list_warnings() == [("no_prompt", None, 0, 9), ("no_prompt", None, 30, 39)]
    assert job.method.frame_counts["segment"] == 20


def test_method_gets_sorted_prompts_with_disjoint_masks_and_can_read_their_frames(run):
    prompts = [
        {"frame_index": 31, "points": [[1, 2]]},
        {"label": 3, "mask": encode_box_mask((0, 0, 20, 10))},
        {"label": 2, "mask": encode_box_mask((10, 0, 20, 10))},
    ]
    (request,) = run(prompts=prompts, start=1.5).method.requests
    assert [(p.frame_index, p.label) for p in request.prompts] == [(15, 2), (15, 3), (31, 1)]
    assert [p.mask.sum() for p in request.prompts[:2]] == [200, 100]
    frames = request.read_frames(prompt.pts for prompt in request.prompts)
    assert [frame.time_seconds for frame in frames] == [1.5, 1.5, 3.1]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"points": [[WIDTH, 0]]}, r"prompts\[0\].points.*128x72"),
        ({"frame_index": 9, "box": BOX}, r"prompts\[0\].frame_index.*frames 10 to 39"),
        ({"frame_index": 40, "box": BOX}, r"prompts\[0\].frame_index.*frames 10 to 39"),
        ({"frame_index": 12, "negative_points": [[0, 0]]}, "prompts: label 1 .* frame 12"),
    ],
)
def test_invalid_prompt_is_refused_by_name(run, prompt, message):
    with pytest.raises(PrimacutError, match=message) as error:
        run(prompts=[prompt], prompt_mode="correct", start=1)
    assert error.value.code == "invalid_option"


def test_prompt_masks_above_the_memory_limit_are_refused(run, monkeypatch):
    monkeypatch.setattr("primacut_worker.pipeline.prompts.MAX_MASK_PIXEL_COUNT", HEIGHT * WIDTH)
    with pytest.raises(PrimacutError, match="2 masks exceed the limit of 1"):
        run(prompts=[{"frame_index": index, "mask": encode_box_mask(BOX)} for index in (0, 1)])


def test_export_frames_are_read_without_indexing_the_source(run, monkeypatch):
    pipeline = run(start=1.5, end=3).pipeline
    monkeypatch.delattr(VideoFile, "build_index")
    assert len(list(pipeline.read_frames())) == 15


def test_transparent_source_pixels_are_background(tmp_path):
    alpha = np.full((HEIGHT, WIDTH), 255, np.uint8)
    alpha[:, 55:] = 0
    images = [np.dstack([image, alpha]) for image in render_shot(0, 2, red=False, green=False)]
    job = run_job(tmp_path, write_images(tmp_path / "images", images), prompts=[{"box": BOX}])
    assert job.manifest.frames[1].box == (50, 50, 5, 10)
    assert not job.read_labels(1)[:, 55:].any()


def test_skipped_image_files_are_named(tmp_path):
    directory = write_images(tmp_path / "images", render_shot(0, 2, green=False))
    (directory / "2.psd").write_bytes(b"8BPS")
    (warning,) = run_job(tmp_path, directory).manifest.warnings
    assert warning.code == "skipped_files"
    assert "2.psd" in warning.detail


def test_truncated_source_gets_a_warning_on_its_last_frame(tmp_path, data):
    job = run_job(tmp_path, data / "cases/truncated-tenth.mkv", allow_truncated=True)
    last_frame = job.manifest.frames[-1].index
    assert ("truncated", None, last_frame, last_frame) in job.list_warnings()


def test_corrupt_frames_get_a_warning_and_zero_confidence(tmp_path, data):
    manifest = run_job(tmp_path, data / "cases/corrupt-one-bad-frame.mp4").manifest
    (warning,) = (item for item in manifest.warnings if item.code == "corrupt_frames")
    assert [entry.index for entry in manifest.frames if entry.confidence == 0] == list(
        range(warning.first_frame, warning.last_frame + 1)
    )
