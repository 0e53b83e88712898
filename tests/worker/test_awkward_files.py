"""Awkward inputs, from the file to the masks. tests/core checks the decoded images."""

import json

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from primacut.cli import main
from tests.support.clips import render_disc_frame
from tests.support.scenes import compute_ious, segment_to_labels
from tests.support.sources import ENCODINGS, list_packet_ranges
from tests.support.videos import render_numbered_frames, write_video

IMAGE, MASK = render_disc_frame(0)


def test_rotated_video_with_black_bars(tmp_path):
    bars = (0, 0), (120, 120)
    path = write_video(
        tmp_path / "v.mp4",
        [np.rot90(np.pad(IMAGE, (*bars, (0, 0))), -1)] * 2,
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    masks = segment_to_labels(path, quality="fast")
    assert compute_ious([np.pad(MASK, bars)] * 2, masks).min() > 0.9


def test_transparent_pixels_are_background(tmp_path):
    hidden_disc = np.roll(IMAGE, 150, axis=1)
    rgba = np.dstack([np.where(MASK[..., None], IMAGE, hidden_disc), MASK * np.uint8(255)])
    Image.fromarray(rgba).save(tmp_path / "v.png")
    (mask,) = segment_to_labels(tmp_path / "v.png", quality="fast")
    assert not mask[~MASK].any()
    assert mask[MASK].mean() > 0.9


@pytest.mark.parametrize(
    ("width", "height", "frame_count"), [(16, 16, 2), (7, 200, 2), (161, 121, 1), (1, 1, 2)]
)
def test_masks_have_the_size_of_a_tiny_or_odd_video(tmp_path, width, height, frame_count):
    images = [cv2.resize(IMAGE, (width, height))] * frame_count
    path = write_video(tmp_path / "v.mkv", images, codec="ffv1", pixels="yuv444p")
    assert np.shape(segment_to_labels(path, quality="fast")) == (frame_count, height, width)


def test_corrupt_and_truncated_video_over_http(tmp_path, client):
    path = write_video(tmp_path / "v.avi", render_numbered_frames(12), **ENCODINGS["mjpeg.avi"])
    content, packets = bytearray(path.read_bytes()), list_packet_ranges(path)
    _, offset, size = packets[3]
    content[offset : offset + size] = bytes(size)
    path.write_bytes(content[: packets[8][1] + 20])
    job = client.wait(client.submit(path, quality="fast", allow_truncated=True).id)
    first_frames = {warning.code: warning.first_frame for warning in job.warnings}
    assert (first_frames["corrupt_frames"], first_frames["truncated"]) == (3, 7)


def test_still_image_over_http(tmp_path, client):
    Image.fromarray(IMAGE).save(tmp_path / "photo.jpg")
    job = client.wait(client.submit(tmp_path / "photo.jpg", quality="fast").id)
    assert (job.summary.frame_count, job.summary.empty_frame_count) == (1, 0)


def test_regression_cases(data, tmp_path, capsys, subtests):
    for index, case in enumerate(json.loads((data / "cases/cases.json").read_text())):
        with subtests.test(case["file"]):
            output_directory = tmp_path / str(index)
            arguments = [data / "cases" / case["file"], "-o", output_directory, "--quality", "fast"]
            exit_status = main(["segment", *map(str, arguments), *case.get("flags", ())])
            stderr = capsys.readouterr().err
            if "error_contains" in case or (exit_status and "or_error_contains" in case):
                assert exit_status == 1
                assert (case.get("error_contains") or case["or_error_contains"]) in stderr
            else:
                assert exit_status == 0, stderr
                (manifest_path,) = output_directory.rglob("manifest.json")
                check_result(case, manifest_path, stderr)


def check_result(case, manifest_path, stderr):
    manifest, directory = json.loads(manifest_path.read_text()), manifest_path.parent
    frames = manifest["frames"]
    assert len(frames) in case["frame_count"]
    assert len(list((directory / "masks").iterdir())) == len(frames)
    warnings = [
        warning
        for warning in manifest.get("warnings", ())
        if warning["code"] in ("corrupt_frames", "truncated", "skipped_files")
    ]
    assert {warning["code"] for warning in warnings} == {case.get("warning")} - {None}
    for warning in warnings:
        assert warning["detail"] in stderr
        if warning["code"] == "corrupt_frames":
            assert frames[warning["first_frame"]]["confidence"] == 0
    if "size" in case:
        assert [manifest["width"], manifest["height"]] == case["size"]
    if "shot_count" in case:
        assert len(manifest["shots"]) == case["shot_count"]
    if "mean_area_range" in case:
        min_area, max_area = case["mean_area_range"]
        assert min_area <= np.mean([frame["area"] for frame in frames]) <= max_area
    if "timecode" in case:
        with av.open(directory / "prores.mov") as container:
            assert container.streams.video[0].metadata["timecode"] == case["timecode"]
    for name, channel_count in case.get("audio", {}).items():
        with av.open(directory / name) as container:
            assert channel_count in (None, next(container.decode(audio=0)).layout.nb_channels)
