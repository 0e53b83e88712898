"""The main job, through a real API, worker, Redis and S3."""

import json
import subprocess
from zipfile import ZipFile

from tests.support.programs import run_primacut

MIN_MEAN_J = 0.80


def run_curl(*arguments):
    return subprocess.check_output(["curl", "-sSf", *map(str, arguments)], text=True)


def test_three_curl_calls_give_accurate_masks_of_each_clip(service, data, tmp_path):
    videos = sorted((data / "clips").glob("*.mp4"))
    for video in videos:
        job_id = json.loads(run_curl("-F", f"file=@{video}", f"{service.url}/jobs"))["id"]
        assert (
            json.loads(run_curl(f"{service.url}/jobs/{job_id}?wait=300"))["status"] == "succeeded"
        )
        run_curl("-o", tmp_path / "masks.zip", f"{service.url}/jobs/{job_id}/masks")
        archive = ZipFile(tmp_path / "masks.zip")
        frame_count = len(list(video.with_suffix("").glob("*.png")))
        assert archive.namelist() == [
            *(f"masks/{index:06d}.png" for index in range(frame_count)),
            "manifest.json",
        ]
        archive.extractall(tmp_path / video.stem)
    scores = json.loads(
        run_primacut("evaluate", "--truth", data / "clips", "--masks", tmp_path, "--json").stdout
    )
    assert len(scores["clips"]) == len(videos) == 6
    assert scores["mean"]["J"] >= MIN_MEAN_J


def test_each_sample_has_expected_frame_count_and_size(client, data):
    """Chunks are read from S3 by range. `end` shortens the long samples."""
    samples = json.loads((data / "samples/truth.json").read_text())
    for sample in samples:
        is_short = sample["frames"] <= 30
        job = client.submit(
            data / "samples" / sample["file"], quality="fast", end=None if is_short else 0.3
        )
        shapes = [mask.labels.shape for mask in client.masks(job)]
        assert set(shapes) == {(sample["height"], sample["width"])}, sample["file"]
        assert len(shapes) == sample["frames"] or not is_short, sample["file"]
        assert job.video.has_audio == sample["audio"]
